"""A finished run, scored again, gives its own results and is not changed. On other data it says what it had seen."""

import pytest

from recnb.core.errors import InputError
from recnb.core.jobs import JOBS
from recnb.lab.cli import main
from recnb.lab.evaluate import evaluate
from recnb.lab.results import Results
from recnb.rec.datasets.shop import synthetic_shop


def trained(job, folder, **settings):
    return JOBS[job].load("train")(JOBS[job].load("config")(preset="test", output_dir=folder, **settings))


def files(run):
    return {path: path.stat().st_mtime_ns for path in run.folder.rglob("*")}


@pytest.mark.parametrize(("job", "split"), [("train", "test"), ("train_instruct", "valid")])
def test_a_run_scored_again_gives_its_own_results(tmp_path, job, split, capsys):
    run = trained(job, tmp_path, dtype="float32")
    before = files(run)
    again = evaluate(run)
    assert again.results[split] == pytest.approx(run.results[split], rel=1e-4) and not again.final.exists()
    assert again.results["scored_on"] == run.results["scored_on"] and files(run) == before
    assert (
        main(["evaluate", str(run.folder), "-p", "max_eval_samples", "5"]) == 0 and "| 1 |" in capsys.readouterr().out
    )
    with pytest.raises(InputError, match="belongs to another run"):
        evaluate(run, run_name=run.folder.name)


def test_recommenders_on_other_data_are_grouped_by_their_parents_settings(tmp_path):
    ratings, items = synthetic_shop()
    ratings[ratings.timestamp < ratings.timestamp.quantile(0.8)].to_csv(early := tmp_path / "early.csv", index=False)
    items.to_csv(tmp_path / "items.csv", index=False)
    scored = []
    for name, seed, epochs in [("a", 1, 1), ("b", 2, 1), ("a-2", 2, 0)]:
        settings = {"contrastive_steps": 0, "max_steps": 0, "max_new_tokens": 0, "sequence_epochs": epochs}
        run = trained("train", tmp_path, run_name=name, seed=seed, **settings)
        scored.append(evaluate(run, interactions=early, items=tmp_path / "items.csv", ks=[1]))
    assert scored[0].results["evaluation"]["learned_from"] == 24 and "mrr@1" in scored[0].results["test"]
    assert sorted(len(row.runs) for row in Results(scored).experiments) == [1, 2]
