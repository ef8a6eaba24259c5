"""Users' files and trained models are never lost, and settings do what they say."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file
from test_resume import StopAfter, last_weights

from recnb.core.errors import InputError, Interrupted
from recnb.core.runs import Run, execute
from recnb.engine.arguments import HONOURED
from recnb.engine.checkpoints import Checkpoints
from recnb.instruct.assistant import Assistant, export
from recnb.instruct.config import InstructConfig
from recnb.instruct.job import train
from recnb.lab.compare import compare
from recnb.lab.jobs import run_job
from recnb.lab.listing import list_runs
from recnb.rec import job as rec
from recnb.rec.config import RecConfig


@pytest.fixture
def config(tmp_path):
    return InstructConfig(
        preset="test", output_dir=tmp_path, run_name="run", dtype="float32", save_steps=1, max_len=128
    )


def test_only_a_runs_own_report_is_replaced(root, tmp_path):
    shutil.copy(root / "nbs/train.ipynb", mine := tmp_path / "notes.ipynb")
    with pytest.raises(InputError, match="not this run's report"):
        run_job("train", {"preset": "test", "output_dir": str(tmp_path), "run_name": "notes"})
    assert mine.read_bytes() == (root / "nbs/train.ipynb").read_bytes()


def test_an_export_removes_nothing_and_its_files_follow_the_umask(config, tmp_path):
    (mine := tmp_path / "partial-model").mkdir()
    before = os.umask(0o027)
    try:
        export(train(config), tmp_path / "model")
    finally:
        os.umask(before)
    assert mine.is_dir() and not list(tmp_path.rglob(".partial-*"))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.safetensors")} == {0o640}


def test_a_finished_run_is_opened_again_with_nothing_written(config):
    run = train(config)
    (run.folder / ".lock").unlink(missing_ok=True)
    stamps = {path: path.stat().st_mtime_ns for path in [run.folder, *run.folder.rglob("*")]}
    assert train(config).results == run.results and Assistant.from_run(run).ask("Hi") is not None
    assert stamps == {path: path.stat().st_mtime_ns for path in [run.folder, *run.folder.rglob("*")]}


def test_a_cut_checkpoint_never_replaces_a_good_model(config, capsys):
    run = train(config := config.changed(learning_rate=0))  # so the first validation stays the best
    good = (run.final / "model.safetensors").read_bytes()
    (run.checkpoints / "checkpoint-3/model.safetensors").write_bytes(good[:-100])
    train(config.changed(max_steps=5))
    assert (run.final / "model.safetensors").read_bytes() == good and "put back from final/" in capsys.readouterr().out


def test_with_no_optimizer_state_a_run_falls_back_or_is_refused(config, capsys):
    config = config.changed(lr_scheduler_type="constant", max_steps=5)
    whole, run = train(config.changed(run_name="whole")), train(config.changed(max_steps=3))
    (run.checkpoints / "checkpoint-3/optimizer.pt").unlink()
    torch.testing.assert_close(last_weights(train(config)), last_weights(whole), atol=0, rtol=0)
    assert "checkpoint-3 is damaged (optimizer.pt)" in capsys.readouterr().out

    for path in run.checkpoints.glob("*/optimizer.pt"):
        path.unlink()
    with pytest.raises(InputError, match="optimizer.pt is missing"):
        train(config.changed(max_steps=6))
    assert load_file(run.final / "model.safetensors")


def test_an_adapter_knows_its_base(config, base_model, tmp_path):
    base = base_model("llama")
    run = train(config.changed(model=base, use_lora=True))
    answer = Assistant.from_run(run).ask("Hi")
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="no longer there"):
        Assistant.from_run(run)
    assert Assistant.from_run(run, model=moved).ask("Hi") == answer

    shutil.copytree(train(config.changed(model=moved, run_name="other")).final, base)
    with pytest.raises(InputError, match="has changed"):
        Assistant.from_run(run)
    with pytest.raises(InputError, match="has changed"):
        train(config.changed(model=base, use_lora=True, max_steps=4))


def test_a_damaged_or_unfinished_run_is_named_and_stops_nothing(config, tmp_path, capsys):
    good = train(config)
    for name, status in (("broken", '{"state": "comp'), ("waiting", '{"state": "interrupted", "step": 1}')):
        shutil.copytree(good.folder, tmp_path / name)
        (tmp_path / name / "status.json").write_text(status)
    assert list_runs(output_dir=tmp_path).state.tolist() == ["damaged", "completed", "interrupted"]
    assert compare("*", tmp_path).runs.tolist() == [["run"]]
    said = capsys.readouterr().out
    assert "broken is left out: it is damaged" in said and "waiting is left out: it has not completed" in said


def test_a_lengthened_run_that_is_interrupted_can_be_compared_and_set_back(config):
    run = train(config := config.changed(lr_scheduler_type="linear"))
    results, weights = run.results, (run.final / "model.safetensors").read_bytes()
    with pytest.raises(Interrupted, match="Step 8 is saved"):
        train(config.changed(max_steps=20, eval_freq=config.eval_freq), StopAfter(4))
    assert run.lines[-1]["step"] == 8 and next(line for line in run.lines if line["step"] == 4)["learning_rate"] > 0
    assert compare(run)["valid loss"].item() == results["valid"]["loss"]

    assert train(config).results == results and run.status["step"] == 3
    assert (run.final / "model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("name", [name for name in HONOURED if not name.startswith(("deepspeed", "fsdp"))])
def test_each_trainer_argument_has_its_effect(config, name):
    usual, changed = train(config), train(config.changed(run_name="changed", trainer_args={name: 0.01}))
    assert any(not torch.equal(weight, last_weights(usual)[key]) for key, weight in last_weights(changed).items())


@pytest.mark.parametrize("name", ["metric_for_best_model", "data_seed", "dataloader_drop_last", "neftune_noise_alpha"])
def test_any_other_is_refused(config, name):
    with pytest.raises(InputError, match="no effect"):
        train(config.changed(trainer_args={name: 1}))


def test_weights_bring_their_prompts_and_temperature(tmp_path):
    own = {"item_template": "Item: {{ title }}", "window_size": 3, "similarity_temperature": 0.2}
    rec.train(RecConfig(preset="test", output_dir=tmp_path, run_name="first", max_steps=0, **own))
    for start in ("first", "first/checkpoints/checkpoint-2"):
        more = RecConfig(preset="test", output_dir=tmp_path, init_from=start)
        assert more.model_dump(include=set(own)) == own and more.changed(window_size=5).window_size == 5


def test_loss_breaks_ties(config, tmp_path):
    for name, loss in (("a-diverged", 90.0), ("b-sound", 2.0)):
        results = {"metric": "rougeL", "valid": {"rougeL": 0.0, "loss": loss}, "scored_on": ""}
        execute(config.changed(run_name=name, learning_rate=loss), "", lambda _, results=results: results, 0)
    assert compare("*", tmp_path).runs.tolist() == [["b-sound"], ["a-diverged"]]

    checkpoints = Checkpoints(Run(tmp_path / "b-sound"), "eval_mean_rouge")
    for step, loss in ((1, 5.0), (2, 3.0), (3, 4.0)):
        checkpoints.path(step).mkdir(parents=True)
        checkpoints.mark_complete(step)
        checkpoints.run.log({"step": step, "eval_mean_rouge": 0.0, "eval_loss": loss})
    assert checkpoints.best()["step"] == 2 and json.loads((checkpoints.path(2) / "complete").read_text()) == {}
