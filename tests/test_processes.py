"""Several processes give what one gives, on one node or two, and stop and fail together."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file

from recnb.core.errors import InputError
from recnb.core.launch import launch
from recnb.core.runs import Run
from recnb.instruct import job as instruct
from recnb.instruct.config import InstructConfig
from recnb.locost import job as locost
from recnb.locost.config import LocostConfig
from recnb.rec import job as rec
from recnb.rec.config import RecConfig

pytestmark = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="two processes need two GPUs, or none")
JOBS = {
    "rec": (rec.train, RecConfig, {"contrastive_batch_size": 7, "contrastive_learning_rate": 0.01}),
    "instruct": (instruct.train, InstructConfig, {"use_lora": True, "lora_args": {"lora_dropout": 0}}),
    "locost": (locost.train, LocostConfig, {"dropout": 0}),
}
ON_A_NODE = """
import json, sys, pkgutil
from recnb.core.launch import launch
launch(pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2])))
"""


def configured(job, folder, processes, **settings):
    """With plain SGD and no clipping, a step's change in the weights is its gradient times the rate."""
    _, kind, own = JOBS[job]
    common = {"preset": "test", "output_dir": folder, "run_name": f"of-{processes}", "dtype": "float32", "optim": "sgd"}
    common |= {"max_steps": 2, "learning_rate": 0.01, "lr_scheduler_type": "constant", "max_eval_samples": 7}
    common |= {"num_processes": processes, "train_batch_size": 6 // processes, "trainer_args": {"max_grad_norm": 0}}
    return kind(**common | own | settings)


def assert_alike(one, other, tolerance=2e-6):
    weights = []
    for run in (one, other):
        [file] = (run.checkpoints / f"checkpoint-{run.status['step']}").glob("*model.safetensors")
        weights.append(load_file(file))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=1e-4)
    for ours, theirs in zip(one.lines, other.lines, strict=True):
        apart = {"seconds": 0, "stage": 0}
        assert ours | apart == pytest.approx(theirs | apart, rel=1e-3, abs=1e-5)
    for split in {"valid", "test"} & one.results.keys():
        assert one.results[split] == pytest.approx(other.results[split], rel=1e-4)
    assert one.results["scored_on"] == other.results["scored_on"]


def on_two_nodes(config):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = {"SLURM_NNODES": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-c", ON_A_NODE, f"{type(config).__module__}:{type(config).__name__}"]

    def node(number):
        environment = (
            os.environ | cluster | {"SLURM_NODEID": number, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        )
        subprocess.run([*command, json.dumps(config.model_dump())], env=environment, check=True, timeout=200)

    with ThreadPoolExecutor() as pool:
        list(pool.map(node, "01"))
    return Run(config.folder)


@pytest.mark.parametrize("job", JOBS)
def test_two_processes_equal_one(tmp_path, job, t5_folder):
    settings = {"init_from": t5_folder, "distill_batch_size": 3} if job == "locost" else {}
    one, two = (configured(job, tmp_path, processes, **settings) for processes in (1, 2))
    assert_alike(JOBS[job][0](one), launch(two))
    if job == "rec":  # the jobs share their launching and resuming, and this one saves the most
        assert_alike(rec.train(one.changed(max_steps=3)), on_two_nodes(two.changed(max_steps=3)))


def test_a_process_may_have_nothing_to_do(tmp_path):
    settings = {"max_eval_samples": 1, "contrastive_batch_size": 2}
    assert_alike(
        rec.train(configured("rec", tmp_path, 1, **settings)), launch(configured("rec", tmp_path, 3, **settings))
    )


def test_a_failure_shows_the_workers_own_traceback(tmp_path):
    config = configured("rec", tmp_path, 2, contrastive_learning_rate=1e30, gather_negs_across_processes=False)
    with pytest.raises(RuntimeError, match="(?s)Traceback.*FloatingPointError"):
        launch(config)
    assert Run(config.folder).status["state"] == "failed"
    with pytest.raises(InputError, match="but 1 started"):
        rec.train(config)


@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed")
@pytest.mark.parametrize("job", JOBS)
def test_deepspeed_zero_2_equals_one_process_and_resumes(tmp_path, job):
    zero = {"zero_optimization": {"stage": 2}, "zero_allow_untested_optimizer": True}
    for steps in (1, 2):
        sharded = configured(job, tmp_path, 2, max_steps=steps, trainer_args={"max_grad_norm": 0, "deepspeed": zero})
        assert_alike(JOBS[job][0](configured(job, tmp_path, 1, max_steps=steps)), launch(sharded))


@pytest.mark.parametrize("job", JOBS)
def test_two_sharded_processes_equal_one_and_resume(tmp_path, job, t5_folder):
    """With Adam, whose state must come back, and passes of unequal number."""
    settings = {"token_budget": 300, "optim": "adamw_torch_fused", "learning_rate": 1e-3}
    settings |= {"init_from": t5_folder} if job == "locost" else {}
    adam = {"adam_epsilon": 1e-3}  # or rounding in a gradient of next to nothing would be a whole step
    for steps in (1, 2) if job == "instruct" else (2,):  # the engine does the resuming, for every job
        sharded = configured(job, tmp_path, 2, max_steps=steps, trainer_args=adam | {"fsdp": True}, **settings)
        one = JOBS[job][0](configured(job, tmp_path, 1, max_steps=steps, trainer_args=adam, **settings))
        assert_alike(one, run := launch(sharded), tolerance=2e-5)
    whole = torch.load(max(one.checkpoints.glob("*/optimizer.pt")))["state"]
    part = load_file(max(run.checkpoints.glob("*/optimizer-1.safetensors")))
    assert 2 * sum(map(torch.numel, part.values())) <= 1.1 * sum(2 * own["exp_avg"].numel() for own in whole.values())
