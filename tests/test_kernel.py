"""A job notebook as a person uses it: in a kernel that works in `nbs/`, with cells run again and out of order."""

import json
import re
import shutil
import uuid

import pytest
from jupyter_client.manager import start_new_kernel

from recnb.core.places import default_output_dir
from recnb.instruct.config import InstructConfig
from recnb.instruct.job import train


@pytest.fixture(scope="module")
def cell(root):
    manager, client = start_new_kernel(cwd=root / "nbs")

    def run(source, cell_id=None):
        """Its error, or else the run's seed and model. JupyterLab sends each cell's id, and papermill does not."""
        request = client.session.msg("execute_request", {"code": source, "silent": False, "stop_on_error": False})
        request["metadata"] = {"cellId": cell_id} if cell_id else {}
        client.shell_channel.send(request)
        while (reply := client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request["header"]["msg_id"]:
            pass
        return reply["content"].get("evalue", "")

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_settings_are_what_the_parameters_cell_now_says(root, cell, with_ids):
    cells = json.loads((root / "nbs/train_instruct.ipynb").read_text())["cells"]
    imports, parameters, configure = ["".join(one["source"]) for one in cells if one["cell_type"] == "code"][:3]

    def settle(more):
        assert not cell(f"{parameters}\n{more}", "parameters" if with_ids else None)
        return cell(configure)

    assert not cell(imports)
    assert "Did you mean 'max_steps'" in settle("max_step = 9")
    assert not settle("max_steps = 9") and not cell("assert config.max_steps == 9")
    assert "Unknown parameter 'sed'" in settle("sed = 1")
    assert not settle("") and not cell("assert config.max_steps == 40")

    assert not cell("model, tokenizer = 'mine', object()", "own" if with_ids else None) and not cell(configure)
    assert not cell("assert config.model == 'distilbert/distilgpt2'")
    assert "has not finished here" in cell("report.show_results(run)")


def test_the_manuals_snippet_finds_its_run(root, cell):
    name = f"tuned-{uuid.uuid4().hex}"
    [snippet] = [
        block
        for block in re.findall(r"```python\n(.*?)```", (root / "docs/instruct.md").read_text(), re.S)
        if "from_run" in block
    ]
    assert str(default_output_dir() / name) in cell(snippet.replace("runs/tuned", f"runs/{name}"))
    run = train(InstructConfig(preset="test", run_name=name))
    try:
        for given in (f"runs/{name}", name):
            assert not cell(snippet.replace("runs/tuned", given).replace("my-model", f"{run.folder}/{uuid.uuid4()}"))
    finally:
        shutil.rmtree(run.folder)
