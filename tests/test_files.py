"""Every reader gives the clean file's result for a file as spreadsheets and Windows save it."""

from collections import Counter

import pandas as pd
import pytest

from recnb.core.errors import InputError
from recnb.instruct.data import read_examples
from recnb.instruct.tasks import synthetic_tasks
from recnb.locost import data as locost
from recnb.rec.config import RecConfig
from recnb.rec.data import from_tables, load_interactions
from recnb.rec.datasets.items import read_items
from recnb.rec.datasets.shop import synthetic_shop
from recnb.tables.sources import read_documents

ratings, items = synthetic_shop(users=12)
papers = pd.DataFrame({"article": [f'Två "får"; no. {n},\non two lines.' for n in range(9)], "abstract": "Sheep, 1,5"})
examples = pd.DataFrame([row for split in load_interactions(ratings, items).values() for row in split.to_list()])


def events(path):
    return from_tables(path, None, RecConfig()).fingerprint()


READERS = {
    "events": (
        ratings.assign(rating=ratings.rating - 0.5, timestamp=pd.to_datetime(ratings.timestamp, unit="s")),
        events,
    ),
    "examples": (examples, events),
    "items": (items.assign(average_rating=4.5, price=9.99), lambda path: read_items(path, {}, Counter()).to_json()),
    "instructions": (
        pd.DataFrame(synthetic_tasks(9)),
        lambda path: [(one["messages"], one["references"]) for one in read_examples(path)],
    ),
    "documents": (papers, read_documents),
    "summaries": (papers, lambda path: locost.prepare(locost.LocostConfig(train_dataset=path)).fingerprint()),
}


def with_blank_rows(rows):
    return rows.astype(object).set_axis(range(0, 2 * len(rows), 2)).reindex(range(2 * len(rows) + 2))


SAVED = {
    "a mark and CRLF": lambda rows: "\ufeff" + rows.to_csv(index=False).replace("\n", "\r\n"),
    "semicolons": lambda rows: rows.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    "tabs": lambda rows: rows.to_csv(index=False, sep="\t", date_format="%m/%d/%y %I:%M %p"),
    "other case": lambda rows: rows.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(index=False),
    "blank rows": lambda rows: with_blank_rows(rows).to_csv(index=False) + "\n",
    "a title": lambda rows: "Spring export,,\n\n" + rows.to_csv(index=False, date_format="%d %b %Y"),
    "an index": lambda rows: rows.to_csv(),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("reader", READERS)
def test_a_saved_file_reads_as_the_clean_one(tmp_path, reader, how):
    rows, read = READERS[reader]
    rows.to_parquet(tmp_path / "clean.parquet")
    (tmp_path / "saved.csv").write_bytes(SAVED[how](rows).encode())
    assert read(tmp_path / "saved.csv") == read(tmp_path / "clean.parquet")


@pytest.mark.parametrize("reader", READERS)
def test_another_encoding_is_named(tmp_path, reader):
    rows, read = READERS[reader]
    rows.to_csv(tmp_path / "saved.csv", encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path / "saved.csv")
