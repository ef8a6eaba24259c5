"""Each job in bfloat16: on the GPU if there is one, and on any CPU, where it may be emulated."""

import pytest

from recnb.instruct import job as instruct
from recnb.instruct.config import InstructConfig
from recnb.locost import job as locost
from recnb.locost.config import LocostConfig
from recnb.rec import job as rec
from recnb.rec.config import RecConfig


@pytest.mark.parametrize(
    ("train", "kind", "settings"),
    [
        (rec.train, RecConfig, {"model": "random:gemma2", "use_lora": True}),
        (rec.train, RecConfig, {"model": "random:qwen2", "gradient_checkpointing": True}),
        (instruct.train, InstructConfig, {"model": "random:gpt2", "num_beams": 2}),
        (instruct.train, InstructConfig, {"use_lora": True}),
        (locost.train, LocostConfig, {"num_beams": 2, "dropout": 0.1}),
        (locost.train, LocostConfig, {"stage": "pretrain", "gradient_checkpointing": True}),
    ],
)
def test_jobs_train_and_resume_in_bfloat16(tmp_path, train, kind, settings):
    for steps in (2, 4):
        run = train(kind(preset="test", output_dir=tmp_path, max_steps=steps, dtype="bfloat16", **settings))
    assert run.status["state"] == "completed" and run.status["step"] >= 4
    assert all(line.get("sampler_mismatch", 0) < 0.1 for line in run.lines)
