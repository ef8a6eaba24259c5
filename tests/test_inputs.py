"""Files as people have them: nothing vanishes, nothing held out is trained on, and no value is misread."""

import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

from recnb.core.errors import InputError
from recnb.instruct.config import InstructConfig
from recnb.instruct.data import prepare, preview
from recnb.instruct.records import COLUMNS
from recnb.locost import data as locost
from recnb.rec import data as rec
from recnb.rec.config import RecConfig
from recnb.rec.datasets.shop import synthetic_shop
from recnb.rec.evaluation.evaluator import Evaluator

EVENTS, ITEMS = synthetic_shop(users=30)
EVENTS = EVENTS.assign(timestamp=EVENTS.timestamp + np.arange(len(EVENTS)))


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content.to_csv(path, index=False)
        else:
            path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        return path

    return save


def tuning(path, **settings):
    return InstructConfig(preset="test", train_dataset=path, max_eval_samples=0, **settings)


def events(source, items=None, **settings):
    return rec.from_tables(source, items, RecConfig(preset="test", **settings))


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def tasks(name, count=12):
    return [{"instruction": f"{name} {number}", "output": "Done."} for number in range(count)]


CALL = {"function": {"name": "weigh", "arguments": '{"crate": 4}'}}
RECORDS = {
    "system": (
        {"system": "Be kind.", "conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]},
        "Be kind.",
        "Yo",
    ),
    "history": (
        {"instruction": "And tea?", "output": "No.", "history": [["Any jam?", "Yes."]]},
        "Any jam?",
        "Yes.<|end|>No.",
    ),
    "question": ({"instruction": "Be brief.", "question": "Any jam?", "answer": "Yes."}, "Be brief.\nAny jam?", "Yes."),
    "weight": (
        {
            "messages": [
                turn("user", "2+2?"),
                turn("assistant", "5", weight=0),
                turn("user", "No."),
                turn("assistant", "4"),
            ]
        },
        "5",
        "4",
    ),
    "thought": (
        {"messages": [turn("user", "Wet?"), turn("assistant", "Yes.", reasoning_content="Rain.")]},
        "Wet?",
        "<think>\nRain.\n</think>\n\nYes.",
    ),
    "parts": (
        {
            "messages": [
                turn("user", [{"type": "text", "value": "Wet?"}]),
                turn("assistant", [{"type": "text", "text": "No."}]),
            ]
        },
        "Wet?",
        "No.",
    ),
    "tools": (
        {
            "messages": [
                turn("user", "How heavy?"),
                turn("assistant", None, tool_calls=[CALL]),
                turn("tool", "9 kg"),
                turn("assistant", "Nine."),
            ],
            "tools": [{"name": "weigh", "description": "Weighs a crate"}],
        },
        "Weighs a crate",
        '{"name": "weigh", "arguments": {"crate": 4}}<|end|>Nine.',
    ),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_every_part_of_a_record_is_seen_and_only_answers_are_trained(saved, kind):
    record, seen, trained = RECORDS[kind]
    path = saved("data.jsonl", [record])
    pd.DataFrame([record]).to_csv(path.with_suffix(".csv"), index=False)
    for source in (path, path.with_suffix(".csv")):
        [row] = preview(tuning(source, eval_dataset=path, template="plain")).itertuples()
        assert seen in row.text and row.trained == trained + "<|end|>"


def test_whatever_is_put_in_any_field_is_trained_on_refused_or_reported(saved):
    rng, outcomes = np.random.default_rng(0), set()
    names = [name for ours, others in COLUMNS.items() for name in others or [ours]] + ["id", "notes", "split", "label"]
    turn_keys = ["content", "value", "text", "name", "thinking", "tool_calls", "weight", "refusal"]
    values = [
        "Quokka too",
        ["Quokka too"],
        {"text": "Quokka too"},
        [["Quokka too", "Yes"]],
        [turn("user", "Quokka too")],
    ]
    shapes = [record for record, *_ in RECORDS.values()] + [{"instruction": "Add", "instances": [{"output": "2"}]}]
    for _ in range(400):
        record = json.loads(json.dumps(shapes[rng.integers(len(shapes))]))
        inner = record.get("messages") or record.get("instances")
        target = inner[rng.integers(len(inner))] if inner and rng.random() < 0.5 else record
        key = str(rng.choice(turn_keys if "role" in target else names))
        target[key] = values[rng.integers(len(values))]
        path = saved("data.jsonl", [record])
        config = tuning(path, eval_dataset=path, template="plain", dtype="float32")
        try:
            data, is_seen = prepare(config), "Quokka" in "".join(preview(config).text)
        except InputError:
            outcomes.add("refused")
            continue
        is_reported = any(key in note for note in data.notes)
        assert is_seen or is_reported, record
        outcomes.add("seen" if is_seen else "reported")
    assert outcomes == {"seen", "refused", "reported"}


def test_every_file_in_a_folder_is_read_or_named(saved, tmp_path):
    saved("data/a.jsonl", tasks("a")), saved("data/chart.png", "not a table")
    pd.DataFrame(tasks("b")).to_csv(tmp_path / "data/b.csv.bz2", index=False)
    pd.DataFrame(tasks("c")).to_excel(tmp_path / "data/c.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "data/d.zip", "w") as archive:
        archive.writestr("d.json", json.dumps(tasks("d")))
    data = prepare(tuning(tmp_path / "data"))
    assert len(data.train + data.valid) == 48 and data.notes == {"files that are not used: chart.png": 1}


def test_books_are_not_splits_and_markup_is_not_a_book(saved, tmp_path):
    for name in ("night_train.txt", "the_acid_test.md", "test_pilot.txt"):
        saved(f"books/{name}", "One. Two.")
    config = locost.LocostConfig(preset="test", stage="pretrain", train_dataset=tmp_path / "books")
    assert len(locost.prepare(config).train) == 3
    with pytest.raises(InputError, match="HTML, PDF"):
        locost.prepare(config.changed(train_dataset=saved("page.html", "<p>One. Two.</p>")))


def test_papers_as_json_lines_in_text_files(saved, tmp_path):
    paper = {"article_text": ["it rained .", "it stopped ."], "abstract_text": ["<S> rain . </S>", "<S> sun . </S>"]}
    for split, count in (("train", 5), ("val", 2), ("test", 3)):
        saved(f"papers/{split}.txt", [paper] * count)
    corpus = locost.prepare(locost.LocostConfig(preset="test", train_dataset=tmp_path / "papers"))
    assert corpus.train.summaries == ["rain . sun ."] * 5 and len(corpus.valid) == 2


@pytest.mark.parametrize("name", ["testing", "evaluation", "testset", "holdout", "TestData", "dev/part1"])
def test_a_held_out_file_is_never_trained_on(saved, tmp_path, name):
    saved("data/training.jsonl", tasks("seen")), saved(f"data/{name}.jsonl", tasks("held"))
    assert not any("held" in one["messages"][0]["content"] for one in prepare(tuning(tmp_path / "data")).train)


def test_rows_marked_test_are_trained_on_in_no_job(saved):
    marks = ["train"] * 8 + ["Test"] * 4
    rows = pd.DataFrame({"instruction": range(12), "output": marks, "text": marks, "split": marks})
    assert {one["references"][0] for one in prepare(tuning(saved("a.csv", rows))).train} == {"train"}
    corpus = locost.prepare(locost.LocostConfig(preset="test", stage="pretrain", train_dataset=saved("a.csv", rows)))
    assert corpus.train.documents == ["train"] * 8

    is_last = ~EVENTS.user_id.duplicated(keep="last")
    data = events(EVENTS.assign(split=np.where(is_last, "test", "train")))
    assert len(data.splits["test"]) == 30 and not data.before_test[data.splits["test"]].any()
    with pytest.raises(InputError, match="whose history would then show it"):
        events(EVENTS.assign(split=np.where(is_last, "train", "test")))


def test_a_conversation_is_on_one_side(saved):
    chats = [
        [turn(role, f"{role} {chat}.{at}") for at in range(3) for role in ("user", "assistant")] for chat in range(30)
    ]
    path = saved("chats.jsonl", [{"messages": chat[:end]} for chat in chats for end in (2, 4, 6)])
    data = prepare(tuning(path))
    train, valid = ({one["messages"][0]["content"] for one in side} for side in (data.train, data.valid))
    assert len(valid) == 3 and train.isdisjoint(valid)
    whole = saved("whole.jsonl", [{"messages": chat} for chat in chats])
    assert len(prepare(tuning(whole, eval_dataset=path)).overlap()) == 90


def test_a_list_is_never_trained_on_as_its_spelling(saved, tmp_path):
    with pytest.raises(InputError, match="a list or its spelling"):
        prepare(tuning(saved("a.csv", pd.DataFrame(tasks("a")).assign(output=[["Yes", "yes"]] * 12))))
    pd.DataFrame(tasks("a")).assign(output="Så".encode()).to_parquet(tmp_path / "a.parquet")
    assert prepare(tuning(tmp_path / "a.parquet")).train[0]["references"] == ["Så"]


def test_a_mark_that_a_row_is_bad_is_never_merely_unused(saved):
    liked = [task | {"label": number % 2 == 0} for number, task in enumerate(tasks("a"))]
    with pytest.raises(InputError, match="keep_rows"):
        prepare(tuning(saved("a.jsonl", liked)))
    assert len(prepare(tuning(saved("a.jsonl", liked), keep_rows={"label": True})).train) == 5

    for name, good, bad in (("clicked", 1, 0), ("event_type", "purchase", "remove_from_cart")):
        log = pd.concat([EVENTS.assign(**{name: good}), EVENTS.assign(item_id="X", **{name: bad})])
        with pytest.raises(InputError, match=f"'{name}'.*keep_rows"):
            events(log)
        assert events(log, keep_rows={name: good}).fingerprint() == events(EVENTS).fingerprint()


def test_titles_beside_events_are_used_unless_they_are_the_reviews_own():
    assert events(EVENTS.merge(ITEMS)).items.title.equals(events(EVENTS, ITEMS).items.title)
    reviews = events(EVENTS.assign(title=[f"Review {number}" for number in range(len(EVENTS))]))
    assert (
        reviews.items.title.iloc[0].startswith("P") and "events with columns that are not used: title" in reviews.notes
    )


def test_events_with_no_user_are_counted_and_sessions_can_stand_in():
    days = pd.to_datetime(EVENTS.timestamp.min(), unit="s").strftime("%Y-%m-%d")
    log = EVENTS.assign(sessionId=EVENTS.user_id, eventdate=days, offset=EVENTS.timestamp).drop(columns="timestamp")
    log.loc[log.user_id < "U010", "user_id"] = "NA"
    data = events(log)
    assert len(data.user.categories) == 20 and any("sessionId" in note for note in data.notes)
    by_session = events(log[::-1], columns={"user": "sessionId", "time": ["eventdate", "offset"]})
    assert (
        by_session.items.index[by_session.item[by_session.user == "U003"]].tolist()
        == EVENTS.item_id[EVENTS.user_id == "U003"].tolist()
    )


def test_values_that_have_lost_digits_are_refused(saved):
    whole = EVENTS.to_csv(index=False)
    with pytest.raises(InputError, match=f"row {len(EVENTS) + 1}"):
        events(saved("cut.csv", whole[:-3]))
    with pytest.raises(InputError, match="rounded by a spreadsheet"):
        events(saved("rounded.csv", whole.replace("P0", "9.7801E+1")))


def test_two_id_columns_are_never_chosen_between(saved):
    shelf = ITEMS.assign(id=ITEMS.item_id[::-1].to_numpy())
    with pytest.raises(InputError, match="item_key"):
        events(EVENTS, shelf)
    assert events(EVENTS, shelf, columns={"item_key": "item_id"}).items.title.equals(events(EVENTS, ITEMS).items.title)


def test_files_with_no_header(saved):
    path = saved("u.data", EVENTS.to_csv(index=False, header=False, sep="\t"))
    with pytest.raises(InputError, match='"user": 0'):
        events(path)
    positions = {"user": 0, "item": 1, "rating": 2, "time": 3}
    assert events(path, columns=positions).fingerprint() == events(EVENTS).fingerprint()

    pairs = EVENTS[["user_id", "item_id"]]
    lines = "\n".join(f"{user} {' '.join(items)}" for user, items in pairs.groupby("user_id").item_id)
    for text in (lines, pairs.to_csv(index=False, header=False, sep=" ")):
        assert events(saved("all.txt", text), order="rows").fingerprint() == events(pairs, order="rows").fingerprint()


def test_item_files_that_are_not_quite_json_lines(saved):
    titles = events(EVENTS, ITEMS).items.title
    literals = "\n".join(map(repr, ITEMS.rename(columns={"item_id": "asin"}).to_dict("records")))
    for text in (literals, ITEMS.set_index("item_id").to_json(orient="index", indent=1)):
        assert events(EVENTS, saved("items.json", text)).items.title.equals(titles)


def test_one_long_history_takes_memory_in_proportion():
    log = pd.DataFrame({"user": "one", "item": np.arange(20_000), "time": 16 * 10**8 + np.arange(20_000)})
    evaluator = Evaluator(events(log), "test", RecConfig(preset="cpu"))
    tracemalloc.start()
    evaluator.identity()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20
