"""The jobs' CUDA branches, on CPU tensors that carry CUDA's dispatch keys. It shows nothing of speed or memory."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import pathlib, sys
import pretend_gpu, torch
from recnb.lab.check import try_job
from recnb.lm.trials import save_model

folder = pathlib.Path(sys.argv[1])
model = save_model(folder / "model", "gemma2")
assert torch.zeros(1, device="cuda").is_cuda
try_job("train", folder, model=model, use_lora=True, dtype="bfloat16", optim="paged_adamw_8bit")
try_job("train_instruct", folder, model=model, dtype="bfloat16")
try_job("train_locost", folder, dtype="bfloat16")
"""


def test_each_job_trains_resumes_and_answers_with_no_network(shared, tmp_path):
    if not (tool := shared / "tools/pretend_gpu").is_dir():
        pytest.skip("RECNB_TEST_DATA has no pretend GPU")
    path = os.pathsep.join([str(tool), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert "AdamW runs in its place" in done.stdout
