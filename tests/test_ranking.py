"""The whole recommender, from files to answers: what must not change its results, and what it must know."""

import numpy as np
import pandas as pd
import pytest

from recnb.lab.cli import main
from recnb.rec.config import RecConfig
from recnb.rec.data import prepare
from recnb.rec.datasets.shop import synthetic_shop
from recnb.rec.job import train
from recnb.rec.ranking.log import VALIDATION, Log
from recnb.rec.recommender import Recommender

EVENTS, ITEMS = synthetic_shop(users=1200)


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    def run(events, items=ITEMS, **settings):
        folder = tmp_path_factory.mktemp("quick")
        tables = {"interactions": events} | ({} if items is None else {"items": items})
        for name, table in tables.items():
            table.to_csv(folder / name, index=False)
        files = {name: folder / name for name in tables}
        usual = {"preset": "quick", "model": "random:llama", "sequence_epochs": 3, "output_dir": folder}
        return train(RecConfig(**usual | files | settings))

    return run


@pytest.fixture(scope="module")
def run(quick):
    return quick(EVENTS)


def test_the_order_of_rows_changes_nothing(quick):
    by_month = EVENTS.assign(timestamp=EVENTS.timestamp // 2_592_000 * 2_592_000)
    by_item, shuffled = quick(by_month.sort_values("item_id")), quick(by_month.sample(frac=1, random_state=0))
    assert by_item.results["test"] == shuffled.results["test"]


def test_renaming_the_items_moves_the_result_by_noise_alone(quick, run):
    names = dict(zip(ITEMS.item_id, np.random.default_rng(0).permutation(ITEMS.item_id), strict=True))
    renamed = quick(*(table.assign(item_id=table.item_id.map(names)) for table in (EVENTS, ITEMS)))
    assert renamed.results["test"]["ndcg@10"] == pytest.approx(run.results["test"]["ndcg@10"], abs=0.02)


def test_random_baskets_listed_by_item_score_chance_and_no_titles_need_no_model(quick):
    rng = np.random.default_rng(0)
    baskets = [(user, item, 10**9 + user) for user in range(800) for item in sorted(rng.choice(500, 6, replace=False))]
    results = quick(pd.DataFrame(baskets, columns=["user", "item", "time"]), None, model="/no/such/model").results
    assert max(one["hit_rate@10"] for one in [results["test"], *results["baselines"].values()]) < 2 * 10 / 500


def test_the_shipped_recommender_counts_every_event(run):
    counts = Recommender.from_run(run).ranker.log.counts
    assert counts.tolist() == EVENTS.item_id.value_counts().sort_index().tolist()


def test_given_the_same_events_a_saved_recommender_ranks_as_the_evaluator_did(quick):
    run = quick(EVENTS, sequence_epochs=0)  # the one signal that cannot forget the test period
    recommender, data = Recommender.from_run(run), prepare(run.config(RecConfig))
    assert recommender.ranker.trees is not None
    recommender.ranker = recommender.ranker.knowing(Log.of(data, VALIDATION, recommender.ranker.log.catalog))
    ids, examples = data.items.index[data.item], data.splits["test"]
    answers = recommender.recommend([ids[data.first[example] : example].tolist() for example in examples], k=120)
    ranks = [1 + best.items.index(target) for best, target in zip(answers, ids[examples], strict=True)]
    assert ranks == pd.read_parquet(run.folder / "ranks.parquet").query("split == 'test'").recommender.tolist()


def test_the_command_recommends_for_a_history_and_for_a_file(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["recommend", str(run.folder), "camping tent", "P001", "-k", "3", "--exclude", "P002"]) == 0
    best = Recommender.from_run(run).recommend(["camping tent", "P001"], k=3, exclude=["P002"])
    assert capsys.readouterr().out == f"{best}\n" and "'camping tent' is Camping Tent" in str(best)

    EVENTS[:50].to_csv(events := tmp_path / "events.csv")
    assert main(["recommend", str(run.folder), "--events", str(events), "--out", str(tmp_path / "best.csv")]) == 0
    assert len(pd.read_csv(tmp_path / "best.csv")) == 10 * EVENTS[:50].user_id.nunique()
