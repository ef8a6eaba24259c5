"""The project's own shape: the export, the wheel, the direction of imports, and settings that all do something."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from recnb.core.jobs import JOBS

LAYERS = {"core": set(), "engine": {"core"}, "lm": {"core"}, "text": {"core"}, "tables": {"core"}}
LAYERS |= dict.fromkeys(["rec", "instruct", "locost"], {"core", "engine", "lm", "text", "tables"})
LAYERS["lab"] = {"core", "tables"}  # it knows the three systems by name alone


def modules(package):
    return {str(path.relative_to(package)): path.read_text("utf-8") for path in package.rglob("*.py")}


@pytest.fixture
def copy(root, tmp_path):
    for name in ("pyproject.toml", "settings.ini", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(root / name, tmp_path)
    shutil.copytree(root / "nbs", tmp_path / "nbs")
    return tmp_path


def test_the_export_is_in_sync(root, copy):
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=copy, check=True)
    assert modules(copy / "recnb") == modules(root / "recnb"), "run `make export`"


def test_the_wheel_holds_everything_and_runs_a_job_elsewhere(root, copy, tmp_path_factory):
    shutil.copytree(root / "recnb", copy / "recnb")
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    [wheel] = (copy / "dist").glob("*.whl")
    wanted = [*modules(root / "recnb"), *(f"notebooks/{job}.ipynb" for job in JOBS)]
    assert {f"recnb/{name}" for name in wanted} <= set(zipfile.ZipFile(wheel).namelist())

    site, home, scratch = map(tmp_path_factory.mktemp, ("site", "home", "long" * 30))
    zipfile.ZipFile(wheel).extractall(site)
    environment = os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(scratch)}
    command = [Path(sys.executable).with_name("recnb"), *shlex.split("run train -p preset test -p run_name a/{b}")]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "completed, with validation" in done.stdout
    assert (home / "runs/a/{b}.ipynb").is_file() and (home / "runs/a/{b}/final").is_dir()


def test_imports_go_one_way(root):
    for path in (root / "recnb").glob("*/**/*.py"):
        parts = path.relative_to(root / "recnb").parts
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        used = {node.module.split(".")[0] for node in imports if node.level == len(parts)}
        used |= {node.module.split(".")[1] for node in imports if (node.module or "").startswith("recnb.")}
        assert used <= LAYERS[parts[0]] | {parts[0]}, path


@pytest.mark.parametrize("job", ["train", "train_instruct", "train_locost"])
def test_every_setting_is_read(root, job):
    package = JOBS[job].config.split(".")[1]
    source = "".join(text for name in {package, *LAYERS[package]} for text in modules(root / "recnb" / name).values())
    read = set(re.findall(r"\b(?:config|job|self)\.(?=(\w+))", source))
    read |= set(re.findall(r"\w+", " ".join(re.findall(r"getattr\(config, name\) for name in \((.*?)\)", source))))
    assert JOBS[job].load("config").model_fields.keys() - read <= {"preset"}  # which chooses the others


def loaded_by(code):
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return set(done.stdout.split())


@pytest.mark.parametrize("mistake", ["sed 1", "seed x -p interactions ratings.csv"])
def test_a_refused_command_waits_for_no_large_library(mistake):
    loaded = loaded_by(f"from recnb.lab.cli import main; assert main('run train -p {mistake}'.split()) == 2")
    assert not {"torch", "pandas", "papermill"} & loaded


def test_a_job_notebook_checks_its_parameters_before_torch_is_loaded(root):
    cells = [json.loads((root / f"nbs/{job}.ipynb").read_text("utf-8"))["cells"][1] for job in JOBS]
    loaded = loaded_by("\n".join("".join(cell["source"]) for cell in cells))
    assert "recnb.rec.report" in loaded and "torch" not in loaded
