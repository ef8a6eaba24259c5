"""On a GPU: the notebooks' own checks. It needs neither Jupyter nor a network."""

from pathlib import Path

import pytest
import torch

from recnb.core.bench import run_notebook

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
NOTEBOOKS = Path(__file__).parent.parent / "nbs"


@pytest.mark.parametrize("package", ["lm", "rec", "instruct", "locost"])
def test_notebooks(package, subtests):
    for path in sorted((NOTEBOOKS / package).rglob("*.ipynb")):
        with subtests.test(path.stem):
            assert "__builtins__" in run_notebook(path)  # the cells hold the assertions
