"""A LOCOST that starts from a T5 in a folder: distilled first, resumed, shared between processes, and scored."""

import json
import threading

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from recnb.core.errors import InputError, Interrupted
from recnb.lab.cli import main
from recnb.locost import report
from recnb.locost.config import LocostConfig
from recnb.locost.job import train
from recnb.locost.logbooks import synthetic_logbooks
from recnb.locost.summarize import Summarizer


def test_plain_text_trains_the_mixers_alone(tmp_path, t5_folder):
    (book := tmp_path / "book.txt").write_text(" ".join(synthetic_logbooks(20)[0]))
    settings = {"preset": "test", "output_dir": tmp_path, "stage": "distill", "train_dataset": book, "max_len": 256}
    run = train(LocostConfig(init_from=t5_folder, distill_steps=12, eval_on_start=True, **settings))
    assert run.status["step"] == 12 and run.results["valid"]["loss"] < 0.8 * run.lines[0]["eval_loss"]
    assert "variance" in report.verdict_on(run) and len(run.results["by_length"]) == 4
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (run.final, t5_folder))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours.keys() & theirs.keys())

    later = train(LocostConfig(preset="test", output_dir=tmp_path, init_from=run.folder, max_steps=1))
    assert {line["stage"] for line in later.lines} == {"finetune"}
    with pytest.raises(InputError, match="is a LOCOST"):
        train(LocostConfig(init_from=run.folder, **settings))


def test_a_run_stopped_in_each_phase_equals_one_that_was_not(tmp_path, t5_folder):
    stop = threading.Event()

    class Stopping(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step in (1, 3, 4, 5):
                stop.set()

    settings = {"preset": "test", "output_dir": tmp_path, "init_from": t5_folder, "distill_steps": 5, "max_steps": 2}
    whole = train(LocostConfig(dropout=0.1, **settings))
    config = LocostConfig(dropout=0.1, callbacks=Stopping, **settings)
    for _ in range(4):
        with pytest.raises(Interrupted):
            train(config, stop)
        stop.clear()
    resumed = train(config, stop)
    assert [line["stage"] for line in whole.lines] == ["distill"] * 5 + ["finetune"] * 3
    assert resumed.results == whole.results and "teacher_loss" in whole.results["by_length"][0]
    report.show_lengths(whole)


def test_a_summary_has_its_least_length_and_a_model_is_scored_alone(tmp_path, capsys):
    decoding = {"min_new_tokens": -1, "max_new_tokens": 200, "max_eval_samples": 2}
    run = train(LocostConfig(preset="test", output_dir=tmp_path, max_steps=1, **decoding))
    least = json.loads((run.final / "generation_config.json").read_text())["min_new_tokens"]
    assert 10 < least == run.results["decoding"]["min_new_tokens"]
    batches = Summarizer.from_run(run).batches([least, 2 * least])
    assert [(rows, options["min_new_tokens"]) for rows, options in batches] == [([1], least), ([0], 0)]

    (file := tmp_path / "scored.jsonl").write_text(json.dumps({"article": "One. Two. " * 50, "abstract": "One."}))
    scored = train(
        LocostConfig(preset="test", output_dir=tmp_path, init_from=run.folder, eval_dataset=file, **decoding)
    )
    assert scored.status["step"] == 0 and scored.results["decoding"]["min_new_tokens"] == least

    (text := tmp_path / "a.txt").write_text("One. Two. " * 50)
    assert main(["summarize", str(run.folder), str(text), str(text), "--max-new-tokens", "5"]) == 0
    assert capsys.readouterr().out.count(f"==> {text} <==") == 2
    assert main(["summarize", str(run.folder), str(text), "absent"]) == 2
