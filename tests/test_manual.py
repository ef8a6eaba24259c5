"""The manual says what is so: its links lead somewhere, and its commands and imports are ones that we take."""

import ast
import json
import re
import shlex
from pkgutil import resolve_name

import pytest
from lessons import is_lasting, lessons
from links import broken
from parameters_page import page

from recnb.core.jobs import JOBS
from recnb.core.plugins import ROLES
from recnb.lab.jobs import job_config


@pytest.fixture
def pages(root):
    return [root / "README.md", root / "CHANGELOG.md", root / "runs/README.md", *root.glob("docs/*.md")]


def blocks(pages, language):
    return [block for path in pages for block in re.findall(rf"```(?:{language})\n(.*?)```", path.read_text(), re.S)]


def test_no_link_is_broken(root, pages):
    assert not list(broken([*pages, *root.glob("nbs/**/*.ipynb")]))


def test_the_parameters_page_is_current(root):
    assert (root / "docs/parameters.md").read_text("utf-8") == page(), "run `make export`"


def test_every_job_command_has_valid_parameters(pages):
    pattern = rf"(?:papermill nbs/|recnb (?:run|sweep) )({'|'.join(JOBS)})\b(.*)"
    commands = re.findall(pattern, "".join(blocks(pages, "sh|bash")).replace("\\\n", ""))
    assert len(commands) > 15
    for job, rest in commands:
        words = shlex.split(rest, comments=True)
        given = {words[at + 1]: words[at + 2] for at, word in enumerate(words) if word in ("-p", "-g")}
        job_config(
            job, given | dict.fromkeys(given.keys() & ROLES.keys(), print)
        )  # the reader's own files are not here


def test_every_import_exists(pages):
    imports = [node for node in ast.parse("".join(blocks(pages, "python"))).body if isinstance(node, ast.ImportFrom)]
    assert imports and all(resolve_name(f"{node.module}:{one.name}") for node in imports for one in node.names)


@pytest.mark.parametrize("job", JOBS)
def test_each_job_has_a_small_executed_example(root, job):
    text = (root / f"runs/example-{job}.ipynb").read_text("utf-8")
    outputs = [output for cell in json.loads(text)["cells"] for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs) and len(text) < 250_000
    assert "output_path" not in text  # papermill's record of where it ran
    assert not [output for output in outputs if output["output_type"] == "error" or output.get("name") == "stderr"]


def test_the_map_has_every_lesson_and_their_outputs_are_small_and_lasting(root):
    index = (root / "nbs/index.ipynb").read_text("utf-8")
    for path in lessons():
        outputs = [
            output for cell in json.loads(path.read_text("utf-8"))["cells"] for output in cell.get("outputs", [])
        ]
        assert all(map(is_lasting, outputs)) and len(json.dumps(outputs)) < 150_000, path
        assert path.name == "index.ipynb" or f"({path.relative_to(root / 'nbs')})" in index, path
