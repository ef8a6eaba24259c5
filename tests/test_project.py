"""The project's own shape: the export, the direction of imports, the parameters page and the wheel."""

import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from parameters_page import page

from recnb.lab.jobs import CONFIGS

LAYERS = {"core": set(), "lm": {"core"}, "text": {"core"}} | dict.fromkeys(
    ["rec", "instruct", "locost"], {"core", "lm", "text"}
)
LAYERS["lab"] = {"core"}  # it knows the three systems by name alone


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


def test_the_wheel_holds_every_module_and_job(root, copy):
    shutil.copytree(root / "recnb", copy / "recnb")
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=copy, check=True, capture_output=True)
    [wheel] = (copy / "dist").glob("*.whl")
    wanted = [*modules(root / "recnb"), *(f"notebooks/{job}.ipynb" for job in CONFIGS)]
    assert {f"recnb/{name}" for name in wanted} <= set(zipfile.ZipFile(wheel).namelist())


def test_imports_go_one_way(root):
    for path in (root / "recnb").glob("*/*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        used = {node.module.split(".")[0] for node in imports if node.level == 2}
        used |= {node.module.split(".")[1] for node in imports if (node.module or "").startswith("recnb.")}
        assert used <= LAYERS[path.parent.name] | {path.parent.name}, path


def test_the_parameters_page_is_current(root):
    assert (root / "docs/parameters.md").read_text("utf-8") == page(), "run `make export`"
