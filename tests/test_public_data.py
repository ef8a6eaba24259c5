"""Public data sets, as their publishers saved them."""

from collections import Counter

import pytest
from datasets import load_from_disk

from recnb.instruct.data import load_instructions
from recnb.rec.config import RecConfig
from recnb.rec.data import load_interactions, prepare
from recnb.rec.datasets.items import read_items


@pytest.mark.parametrize(
    ("folder", "ratings", "items", "examples"),
    [
        ("amazon-office", "ratings.csv", "meta.jsonl", 14_365 + 2 * 1_796),
        ("amazon-beauty", "All_Beauty.csv.gz", "items.csv", 2_282),
        ("movielens-small", "ratings.csv", "movies.csv", 100_836 - 610),
        ("ml-100k", "ml-100k.inter", "ml-100k.item", 100_000 - 943),
        ("movietweetings", "ratings.dat", "movies.dat", None),
    ],
)
def test_ratings_load(shared, folder, ratings, items, examples):
    folder = shared / "data" / folder
    if examples is None:
        users = [line.split("::")[0] for line in (folder / ratings).read_text().splitlines()]
        examples = len(users) - len(set(users))
    splits = load_interactions(folder / ratings, folder / items)
    assert sum(splits.num_rows.values()) == examples and len(splits["train"]) == examples * 8 // 10
    assert (
        8e8 < splits["test"][0]["timestamp"] < 1.8e9 and splits["test"][0]["item_title"] != splits["test"][0]["item_id"]
    )


def test_dataset_dir_loads_as_it_is(shared):
    folder = shared / "data/amazon-beauty/dataset_dir"
    data, saved = prepare(RecConfig(preset="paper", dataset_dir=folder)), load_from_disk(folder)
    assert len(data.items) == 356 and "pad_asin" not in data.items.index
    for name, examples in data.splits.items():
        ours = [
            (row["user_id"], row["item_id"], row["history_item_id"]) for row in data.to_arrow(examples, 20).to_pylist()
        ]
        assert sorted(ours) == sorted((row["user_id"], row["item_asin"], row["item_asins"]) for row in saved[name])


def test_other_fields_stand_in_for_empty_descriptions(shared):
    items = read_items(shared / "data/amazon-subscription/meta_Subscription_Boxes.jsonl", {}, Counter())
    assert len(items) == 641 and (items.description != "").mean() > 0.95


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("dolly/dev.jsonl", 1000),
        ("dolly/valid.jsonl", 500),
        ("self-instruct/seed_tasks.jsonl", 175),
        ("sweinstruct/unnatural_sv.jsonl", 100),
        ("sweinstruct", 340),
        ("superni/task647_answer_generation.json", 242),
        ("superni", 242 + 142),
    ],
)
def test_instructions_load(shared, path, count):
    assert len(load_instructions(shared / "data" / path)) == count
