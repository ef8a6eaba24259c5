"""Plug-ins reach the workers, are recorded and never imported from a file, and other systems' lists are scored."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from transformers import TrainerCallback

from recnb.core.errors import InputError
from recnb.core.runs import Run
from recnb.lab.cli import main
from recnb.lab.evaluate import evaluate
from recnb.lab.files import read_config
from recnb.locost import job as locost
from recnb.locost.config import LocostConfig
from recnb.rec import job as rec
from recnb.rec.config import RecConfig
from recnb.rec.evaluation.exchange import export_splits
from recnb.rec.recommender import Recommender

QUICK = {"preset": "quick", "model": "random:llama", "sequence_epochs": 1, "run_name": "mine"}
NOTING = """
def note(run, line):
    with (run.folder / "noted.txt").open("a") as file:
        print(line["step"], file=file)
"""


@pytest.fixture
def ideas(root, tmp_path):
    """The how-to notebook's own plug-ins, in a file."""
    cells = ["".join(cell["source"]) for cell in json.loads((root / "nbs/howto.ipynb").read_text("utf-8"))["cells"]]
    plugins = [source for source in cells if source.startswith(("def ", "class "))]
    assert len(plugins) == 4 and all(len(source.splitlines()) <= 15 for source in plugins)
    (path := tmp_path / "ideas.py").write_text("\n".join(["import numpy as np", *plugins, NOTING]))
    return path


def test_the_same_plugins_work_through_papermill_on_two_processes(root, ideas, tmp_path):
    given = {"reward": "brief", "signals": "same_kind", "baselines": "EASE", "metrics": "novelty", "callbacks": "note"}
    settings = {name: f"ideas.py:{own}" for name, own in given.items()}
    settings |= {"preset": "test", "output_dir": ".", "run_name": "mine", "num_processes": "2", "ks": "1,3"}
    command = [sys.executable, "-m", "papermill", root / "nbs/train.ipynb", "out.ipynb"]
    command += [word for name, value in settings.items() for word in ("-p", name, value)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert not done.returncode, done.stderr

    run = Run(tmp_path / "mine")
    assert {name: run.record[name][0]["name"] for name in given} == given
    assert "same_kind" in run.results["weights"] and run.results["baselines"]["EASE"]["novelty@3"] > 5
    assert {"mrr@1", "ndcg@10"} <= run.results["test"].keys() and "ndcg@5" not in run.results["test"]
    assert (run.folder / "noted.txt").read_text().split() == [str(line["step"]) for line in run.lines]
    rewards = [reward for group in run.lines_from(0, "rollouts.jsonl")[0] for reward in group["rewards"]]
    possible = [1 / rank - 0.001 * length for rank in range(1, 121) for length in range(1, 7)]
    assert rewards and all(min(abs(reward - one) for one in possible) < 1e-6 for reward in rewards)


def test_changed_code_is_refused_and_a_file_imports_nothing(ideas, tmp_path, capsys):
    signal = f"{ideas}:same_kind"
    run = rec.train(RecConfig(output_dir=tmp_path, signals=signal, **QUICK))
    assert main(["recommend", str(run.folder), "P000", "A kite", "--signals", signal]) == 0
    assert evaluate(run, signals=signal).results["test"] == run.results["test"]
    with pytest.raises(InputError, match="The signal same_kind is only recorded"):
        Recommender.from_run(run)

    ideas.write_text(ideas.read_text().replace("str[-1]", "str[0]"))
    with pytest.raises(InputError, match="same_kind.*whose code has changed"):
        rec.train(RecConfig(output_dir=tmp_path, signals=signal, **QUICK))
    with pytest.raises(InputError, match="was fitted with the signals same_kind"):
        Recommender.from_run(run, signals=signal)

    (trap := tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')\nsignal = print")
    (file := tmp_path / "mine.yaml").write_text(f"signals: {trap}:signal")
    assert main(["run", "train", "--config", str(file)]) == 2 and "never imported" in capsys.readouterr().err
    run.write("config.json", run.record | {"signals": [f"{trap}:signal"]})
    with pytest.raises(InputError, match="damaged"):
        Recommender.from_run(run)
    assert not (tmp_path / "imported").exists()


def test_a_bad_plugin_is_refused_before_any_step(tmp_path):
    config = RecConfig(
        preset="test", output_dir=tmp_path, metrics={"mine": lambda ranked, k: ranked.ranks * float("nan")}
    )
    with pytest.raises(InputError, match="The metric mine returned NaN"):
        rec.train(config)
    assert not Run(config.folder).lines
    with pytest.raises(InputError, match="The reward absent.py:mine cannot be loaded"):
        RecConfig(reward="absent.py:mine")


def test_a_callback_can_end_training_and_a_config_json_repeats_its_run(tmp_path):
    class Enough(TrainerCallback):
        def on_log(self, args, state, control, **kwargs):
            control.should_training_stop = state.global_step == 2

    run = locost.train(LocostConfig(preset="test", output_dir=tmp_path, max_steps=9, callbacks=Enough))
    assert run.status["step"] == run.results["chosen"]["step"] == 2
    given = {"run_name": "again", "callbacks": Enough}
    again = locost.train(LocostConfig(**read_config(run.folder / "config.json", "train_locost", given) | given))
    assert again.folder != run.folder and again.results == run.results


def test_another_systems_lists_score_as_its_own_ranking_does(tmp_path):
    run = rec.train(RecConfig(output_dir=tmp_path, mask_history="none", split="leave-last-out", **QUICK))
    folder = export_splits(run, tmp_path / "splits")
    events, asked = (pd.read_parquet(folder / f"{name}.parquet") for name in ("events", "test"))
    counts = events.item_id[events.known_for_test].value_counts().rename("Score").reset_index()
    asked[["user_id"]].merge(counts, how="cross").to_csv(tmp_path / "theirs.csv", sep=";", index=False)
    baselines = evaluate(run, baselines=tmp_path / "theirs.csv").results["baselines"]
    assert baselines["theirs"]["ndcg@20"] == baselines["popularity"]["ndcg@20"] > 0


def test_a_plugin_cannot_change_another_scorers_results(tmp_path):
    def spoiling(log, histories):
        log.counts[:] *= -1
        return [log.counts] * len(histories)

    def counting(log, histories):
        return [log.counts] * len(histories)

    def from_zero(ranked, k):
        ranked.ranks -= 1
        return ranked.ranks

    run = rec.train(RecConfig(output_dir=tmp_path, baselines=[spoiling, counting], metrics=from_zero, **QUICK))
    ranks = pd.read_parquet(run.folder / "ranks.parquet")
    assert ranks.counting.equals(ranks.popularity) and ranks.recommender.min() == 1
