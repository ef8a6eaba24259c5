"""Run folders written by each released format still open, report, and go on training.

`stored/format-N.tar.xz` holds a run of each of `JOBS` on its synthetic data, written by the first release of format N.
"""

import tarfile
from pathlib import Path

import pytest

from recnb.core.runs import FORMAT_VERSION, Run
from recnb.instruct import job as instruct
from recnb.instruct import report as instruct_report
from recnb.instruct.assistant import Assistant
from recnb.lab.compare import compare
from recnb.locost import job as locost
from recnb.locost import report as locost_report
from recnb.locost.summarize import summarize
from recnb.rec import job as rec
from recnb.rec import report as rec_report
from recnb.rec.recommender import Recommender

COMMON = {"preset": "test", "dtype": "float32", "max_steps": 1, "cleanup_previous_checkpoints": True}
LORA = {"use_lora": True, "lora_args": {"r": 1, "target_modules": ["q_proj"]}}
SHAPE = {"architecture": {"d_model": 4, "d_state": 2, "d_ff": 4, "d_kv": 2, "num_heads": 1, "num_layers": 1}}
JOBS = {
    "train": (rec, rec.RecConfig, LORA | {"contrastive_steps": 0}),
    "train_instruct": (instruct, instruct.InstructConfig, LORA),
    "train_locost": (locost, locost.LocostConfig, SHAPE),
}
USES = {
    "train": (rec_report, lambda run: Recommender.from_run(run).recommend(["P000"]).items),
    "train_instruct": (instruct_report, lambda run: Assistant.from_run(run).ask(["Hello"])),
    "train_locost": (locost_report, lambda run: summarize(["A text."], run)),
}


def unpack(version, folder):
    with tarfile.open(Path(__file__).parent / f"stored/format-{version}.tar.xz") as archive:
        archive.extractall(folder)


def test_a_recommender_of_format_1_gives_the_answers_that_it_gave(tmp_path):
    unpack(1, tmp_path)
    recommender = Recommender.from_run(tmp_path / "train-830726a4", "float32")
    recommender.save(tmp_path / "saved")
    for opened in (recommender, Recommender.from_run(tmp_path / "saved", "float32")):
        best = opened.recommend(["P000", "Chess Clock", "A kite"], k=4)
        assert best.items == ["P105", "P100", "P108", "P102"] and opened.config.ties == "file"
        assert best.scores == pytest.approx([0.715803, 0.664307, 0.560941, 0.556463], abs=1e-5)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", JOBS)
def test_a_stored_run_opens_and_is_lengthened(tmp_path, name, version):
    unpack(version, tmp_path)
    (job, kind, own), (report, use) = JOBS[name], USES[name]
    config = kind(output_dir=tmp_path, **COMMON | own)
    run = Run(config.folder)  # the same command finds it, though its name is a hash of the settings
    assert run.status["state"] == "completed" and use(run) and len(compare(run)) == 1
    report.show_results(run)
    assert report.verdict_on(run).endswith(".")
    assert "<td" in report.examples(run).data

    before = run.lines
    job.train(config.changed(max_steps=2))
    assert run.status["step"] == 2 and run.lines[: len(before)] == before
