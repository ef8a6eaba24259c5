"""The `recnb` command, with real notebooks, processes and signals."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from recnb.core.runs import Run
from recnb.lab.compare import compare


@pytest.fixture
def recnb(tmp_path):
    def start(*words, **parameters):
        command = [Path(sys.executable).with_name("recnb"), *words]
        for name, value in parameters.items():
            command += ["-p", name, str(value)]
        environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
        (kernel := tmp_path / "jupyter/kernels/python3").mkdir(parents=True, exist_ok=True)
        (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "", "language": "python"}))
        environment["JUPYTER_PATH"] = str(tmp_path / "jupyter")  # someone else's kernel, which must not be started
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        return subprocess.Popen(command, cwd=tmp_path, env=environment, **options)

    return start


def finish(process, code=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == code, output
    return output


def test_sweep_list_and_compare(recnb, tmp_path):
    fixed = {"preset": "test", "output_dir": tmp_path, "run_name": "007"}
    assert "done already" not in finish(recnb("sweep", "train", "-g", "group_size", "2", "--seeds", "1", **fixed))
    assert (
        finish(recnb("sweep", "train", "-g", "group_size", "2", "3", "--seeds", "1", **fixed)).count("done already")
        == 1
    )
    assert finish(recnb("ls", str(tmp_path))).count("completed") == 2
    assert sorted(compare("007-*", tmp_path).group_size) == [2, 3]

    finish(recnb("run", "compare", output_dir=tmp_path))
    cells = json.loads((tmp_path / "compare.ipynb").read_text())["cells"]
    shown = json.dumps([cell.get("outputs") for cell in cells])
    assert "image/png" in shown and "group_size" in shown and "difference" in shown and "stderr" not in shown

    report = tmp_path / "007-group_size=2-seed=1.ipynb"
    before = report.read_bytes()
    assert "group_size: 2 -> 4" in finish(recnb("run", "train", **fixed | {"run_name": report.stem, "seed": 1}), code=2)
    assert report.read_bytes() == before and len(list(tmp_path.glob("*.ipynb"))) == 3


def test_mistakes_are_refused_before_anything_is_written(recnb, tmp_path):
    assert "Did you mean 'learning_rate'" in finish(recnb("run", "train", learning_rat=1, output_dir=tmp_path), code=2)
    assert "seed='x'" in finish(recnb("sweep", "train", "--seeds", "1", "x", output_dir=tmp_path), code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["jupyter"]


@pytest.mark.parametrize(
    ("job", "processes", "whom", "number"),
    [
        ("train", 2, "the command", signal.SIGTERM),
        ("train_instruct", 1, "its group", signal.SIGINT),
        ("train_locost", 2, "every process", signal.SIGTERM),  # as SLURM sends it
    ],
)
def test_a_signal_saves_and_leaves_no_process(recnb, tmp_path, wait_for, job, processes, whom, number):
    endless = {"max_steps": 100_000, "save_steps": 100_000, "eval_freq": 0, "num_processes": processes}
    process, run = (
        recnb("run", job, preset="test", output_dir=tmp_path, run_name="long", **endless),
        Run(tmp_path / "long"),
    )
    wait_for(lambda: run.status["step"] > 3 or process.poll())
    family = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if whom == "its group" else os.kill)(process.pid, number)
    for member in family if whom == "every process" else []:
        member.send_signal(number)
    finish(process, code=75)
    assert json.loads((run.folder / "status.json").read_text())["state"] == "interrupted"
    assert (run.checkpoints / f"checkpoint-{run.status['step']}/complete").exists()
    wait_for(lambda: not any(member.is_running() and member.status() != "zombie" for member in family))
