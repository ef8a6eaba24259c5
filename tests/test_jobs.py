"""The job notebooks through papermill, with real processes and signals."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from recnb.core.errors import InputError
from recnb.core.launch import launch
from recnb.core.runs import Run
from recnb.rec.config import RecConfig
from recnb.rec.data import prepare


@pytest.fixture
def papermill(root, tmp_path):
    def start(job, name, environment=None, **parameters):
        command = [
            sys.executable,
            "-m",
            "papermill",
            root / f"nbs/{job}.ipynb",
            tmp_path / f"{name}.ipynb",
            "--inject-paths",
        ]
        for key, value in {"preset": "test", "output_dir": tmp_path, **parameters}.items():
            command += ["-p", key, str(value)]
        inherited = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
        inherited["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = inherited | {"OMP_NUM_THREADS": "1"} | (environment or {})
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)

    return start


def finish(process, code=0):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == code, errors
    return errors


@pytest.mark.parametrize("job", ["train", "train_instruct", "train_locost"])
def test_one_seed_gives_one_report(papermill, tmp_path, job):
    for process in [papermill(job, f"hash{seed}", {"PYTHONHASHSEED": seed}, eval_on_start="false") for seed in "12"]:
        finish(process)
    one, other = Run(tmp_path / "hash1"), Run(tmp_path / "hash2")
    assert one.status["state"] == "completed" and one.results == other.results and one.record["eval_on_start"] is False
    assert (one.final / "model.safetensors").read_bytes() == (other.final / "model.safetensors").read_bytes()

    outputs = [
        output
        for cell in json.loads((tmp_path / "hash1.ipynb").read_text())["cells"]
        for output in cell.get("outputs", [])
    ]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == {"train": 4, "train_locost": 3}.get(
        job, 2
    )
    assert not [output for output in outputs if output.get("name") == "stderr"]


def test_a_misspelt_parameter_is_refused(papermill, tmp_path):
    assert "Did you mean 'learning_rate'" in finish(papermill("train", "typo", learning_rat=1), code=1)
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("", "is empty"),
        ("user_id,item_id,timestamp\n", "is empty"),
        ("user_id,rating,timestamp\na,5,1\n", "no item column"),
        ("user_id,item_id,timestamp\na,x,1\na,y,soon\na,z,3\n", "row 3: time 'soon'"),
        ("user_id,item_id,timestamp\na,x,1\nb,x,2\n", "at least 10 events"),
    ],
)
def test_bad_data_is_refused_with_no_model(tmp_path, text, message):
    if text is not None:
        (tmp_path / "ratings.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        prepare(RecConfig(interactions=tmp_path / "ratings.csv", model="no/such-model"))


def test_a_terminated_job_saves_and_a_rerun_finishes_it(papermill, tmp_path, wait_for):
    process, run = papermill("train", "long", max_steps=100_000, save_steps=100_000), Run(tmp_path / "long")
    wait_for(lambda: run.status["step"] > 5)
    with pytest.raises(InputError, match="Another job is writing"):
        launch(RecConfig(preset="test", output_dir=tmp_path, run_name="long"))
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=120)
    wait_for(lambda: run.status["state"] == "interrupted")
    step = run.status["step"]
    assert (run.checkpoints / f"checkpoint-{step}/complete").exists()

    launch(RecConfig(preset="test", output_dir=tmp_path, run_name="long", max_steps=step))
    assert [line["step"] for line in run.lines if "loss" in line] == list(range(1, step + 3))


def test_an_interrupt_in_the_kernel_saves_before_it_returns(tmp_path, wait_for):
    config = RecConfig(preset="test", output_dir=tmp_path, max_steps=100_000, save_steps=100_000)
    run = Run(config.folder)

    def interrupt():
        wait_for(lambda: run.status["step"] > 5)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(config)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert run.status["state"] == "interrupted"
    assert (run.checkpoints / f"checkpoint-{run.status['step']}/complete").exists()


def test_a_failing_worker_shows_its_own_traceback(tmp_path):
    config = RecConfig(preset="test", output_dir=tmp_path, contrastive_learning_rate=1e30)
    with pytest.raises(RuntimeError, match="(?s)Traceback.*FloatingPointError"):
        launch(config)
    assert Run(config.folder).status["state"] == "failed"
