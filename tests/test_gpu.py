"""On a GPU: the notebooks' own checks, and `recnb check`. They need neither Jupyter nor a network."""

from pathlib import Path

import pytest
import torch

from recnb.core.bench import run_notebook
from recnb.lab.check import check

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
NOTEBOOKS = Path(__file__).parent.parent / "nbs"
PATHS = [path for name in ("lm", "rec", "instruct", "locost") for path in sorted((NOTEBOOKS / name).rglob("*.ipynb"))]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_notebook(path):
    assert "__builtins__" in run_notebook(path)  # the cells hold the assertions


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_machine_passes_its_check(dtype):
    assert not check(dtype)
