"""A run that is killed at any moment, or finds its disk full, resumes to the same bits."""

import multiprocessing
import os
import random
import resource
import signal
import threading
import time

import pytest
import torch

from recnb.core.jobs import job_named
from recnb.core.runs import Run
from recnb.instruct.config import InstructConfig
from recnb.locost.config import LocostConfig
from recnb.rec.config import RecConfig

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's sums are not repeatable to the bit")
KILLS = int(os.environ.get("RECNB_TEST_KILLS", 4))
JOBS = {
    "rec": (RecConfig, {"contrastive_steps": 3}),
    "instruct": (InstructConfig, {"model": "random:gpt2"}),  # it has dropout
    "locost": (LocostConfig, {"dropout": 0.1}),
}
forks = multiprocessing.get_context("forkserver")  # each start is a new process that need not import everything again
forks.set_forkserver_preload([f"recnb.{job}.job" for job in JOBS])


def kill_soon(run, delay, in_a_save):
    """Once this process has logged a step: kill it after `delay`, or on seeing a checkpoint that is half written."""
    start = max((line["step"] for line in run.lines), default=0)
    while not run.lines or run.lines[-1]["step"] <= start:
        time.sleep(0.001)
    time.sleep(delay)
    while in_a_save and all((folder / "complete").exists() for folder in run.checkpoints.iterdir()):
        time.sleep(0.0005)
    os.kill(os.getpid(), signal.SIGKILL)


def child(config, kill, file_limit):
    torch.set_num_threads(1)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    if kill:
        threading.Thread(target=kill_soon, args=(Run(config.folder), *kill), daemon=True).start()
    job_named(config.job).load("train")(config)


def attempt(config, kill=None, file_limit=0):
    process = forks.Process(target=child, args=(config, kill, file_limit))
    process.start()
    process.join(200)
    return process.exitcode


def contents(run):
    lines = [line | {"seconds": 0} for line in run.lines]
    [last] = (run.checkpoints / f"checkpoint-{run.status['step']}").glob("*model.safetensors")
    return lines, run.results, last.read_bytes(), (run.final / last.name).read_bytes()


@pytest.mark.parametrize("job", JOBS)
def test_killed_and_out_of_space_equals_uninterrupted(tmp_path, job):
    kind, own = JOBS[job]
    whole = kind(
        preset="test", output_dir=tmp_path, max_steps=6 * KILLS, save_steps=1, eval_steps=3, max_eval_samples=4, **own
    )
    config, rng, halves = whole.changed(run_name="killed"), random.Random(0), 0
    run = Run(config.folder)
    assert attempt(whole) == 0
    step = min(line["seconds"] for line in Run(whole.folder).lines if "seconds" in line)

    for number in range(KILLS):
        assert attempt(config, kill=(rng.uniform(0, 3 * step), number % 2)) == -signal.SIGKILL
        assert run.status["state"] == "interrupted"
        halves += any(not (folder / "complete").exists() for folder in run.checkpoints.iterdir())
    assert halves

    # No file can grow past the limit: first the log is cut short, and then a checkpoint.
    for limit in ((run.folder / "config.json").stat().st_size + 200, 60_000):
        assert attempt(config, file_limit=limit) == 1 and run.status["state"] == "failed"
    assert attempt(config) == 0
    assert contents(run) == contents(Run(whole.folder))
