"""The jobs' CUDA branches, on CPU tensors that carry CUDA's dispatch keys. It shows nothing of speed or memory."""

import os
import subprocess
import sys

import pytest

ALONE = "import pretend_gpu; settings = {}"
# With no cases named, the tool's driver only makes this process rank 0 of two, in a group that has no other member.
FIRST_OF_TWO = "import sys; sys.argv[1:] = ['2', 'ddp']; import cluster; settings = {'num_processes': 2}"
JOBS = """
import os, pathlib, torch
from recnb.lab.check import try_job
from recnb.lm.trials import save_model

folder, settings = pathlib.Path(os.environ["FOLDER"]), settings | {"dtype": "bfloat16", "max_eval_samples": 4}
model = save_model(folder / "model", "gemma2")
assert torch.zeros(1, device="cuda").is_cuda
even = {"contrastive_batch_size": 2, "train_batch_size": 1, "max_steps": 1, "seed": 1}  # the absent rank echoes us
try_job("train", folder, model=model, use_lora=True, optim="paged_adamw_8bit", **settings | even)
try_job("train_instruct", folder, model=model, max_steps=1, **settings)
try_job("train_locost", folder, init_from=os.environ["T5"], max_steps=1, **settings)
"""


@pytest.mark.parametrize("start", [ALONE, FIRST_OF_TWO], ids=["alone", "first of two"])
def test_each_job_trains_resumes_and_answers_with_no_network(shared, tmp_path, t5_folder, start):
    if not (tool := shared / "tools/pretend_gpu").is_dir():
        pytest.skip("RECNB_TEST_DATA has no pretend GPU")
    path = os.pathsep.join([str(tool), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "FOLDER": tmp_path, "T5": t5_folder}
    done = subprocess.run([sys.executable, "-c", start + JOBS], env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert "AdamW runs in its place" in done.stdout
