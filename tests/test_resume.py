"""Stopping and going on changes nothing, and neither does anything that training should not see."""

import json
import shutil
import threading

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

from recnb.core.errors import InputError, Interrupted
from recnb.core.runs import Run
from recnb.instruct import job as instruct
from recnb.instruct.config import InstructConfig
from recnb.lm.loading import load_base
from recnb.locost import job as locost
from recnb.locost.config import LocostConfig
from recnb.rec import job as rec
from recnb.rec.config import RecConfig
from recnb.rec.datasets.shop import synthetic_shop
from recnb.rec.recommender import Recommender

JOBS = {
    "rec": (rec.train, RecConfig, {}),
    "rec-lora": (rec.train, RecConfig, {"use_lora": True, "model": "random:gemma2", "contrastive_steps": 0}),
    "instruct": (instruct.train, InstructConfig, {"model": "random:gpt2"}),  # it has dropout
    "locost": (locost.train, LocostConfig, {"dropout": 0.1}),
}


@pytest.fixture(params=JOBS)
def job(request, tmp_path):
    train, kind, own = JOBS[request.param]

    def run(name, stop=None, **settings):
        common = {"preset": "test", "output_dir": tmp_path, "max_steps": 4, "lr_scheduler_type": "constant"}
        return train(kind(run_name=name, **common | own | settings), stop)

    return run


class StopAfter(threading.Event):
    """Reads as set once it has been asked so many times."""

    def __init__(self, asks):
        super().__init__()
        self.asks = asks

    def is_set(self):
        self.asks -= 1
        return self.asks < 0


def last_weights(run):
    [file] = (run.checkpoints / f"checkpoint-{run.status['step']}").glob("*model.safetensors")
    return load_file(file)


def steps(run):
    return [{name: value for name, value in line.items() if name != "seconds"} for line in run.lines if "loss" in line]


def assert_same(one, other):
    torch.testing.assert_close(last_weights(one), last_weights(other), atol=0, rtol=0)
    assert steps(one) == steps(other)


def test_four_steps_equal_two_and_two_more(job):
    whole, half = job("whole"), job("lengthened", max_steps=2)
    checkpoint = half.checkpoints / f"checkpoint-{half.status['step']}"
    assert_same(whole, job("branch", resume_from_checkpoint=checkpoint))
    assert_same(whole, job("lengthened"))
    rounding = 1e-4 if half.record["dtype"] == "float32" else 0.05
    assert all(line.get("sampler_mismatch", 0) < rounding for line in half.lines)


@pytest.mark.parametrize("job", ["rec", "instruct", "locost"], indirect=True)
def test_interrupted_anywhere_equals_uninterrupted(job, tmp_path):
    whole, stopped_at = job("whole", eval_steps=3), set()
    for asks in [*range(1, 12), *(2**power for power in range(4, 12))]:  # the ranker asks often
        try:
            resumed = job("resumed", StopAfter(asks), eval_steps=3)
            break
        except Interrupted:
            status = Run(tmp_path / "resumed").status
            assert status["state"] == "interrupted"
            stopped_at.add(status["step"])
    assert len(stopped_at) > 1
    assert_same(whole, resumed)
    assert resumed.results == whole.results and len(resumed.lines) == len(whole.lines)


def test_a_finished_run_is_never_overwritten(job):
    run = job("once")
    files = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    job("once")
    with pytest.raises(InputError, match="learning_rate"):
        job("once", learning_rate=0.123)
    assert files == {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}


def test_going_back_to_a_checkpoint_happens_once_and_never_from_nothing(tmp_path):
    config = RecConfig(preset="test", output_dir=tmp_path, run_name="run", save_steps=1, save_total_limit=1)
    run = rec.train(config)
    config = config.changed(resume_from_checkpoint=run.checkpoints / "checkpoint-4")
    for steps in (4, 6):  # by the second, the named checkpoint may have been pruned
        assert rec.train(config.changed(max_steps=steps)).status["step"] == steps + 2
    shutil.rmtree(run.checkpoints)
    with pytest.raises(InputError, match="no checkpoint to go on from"):
        rec.train(config.changed(max_steps=8))
    assert run.status["state"] == "completed" and run.record["max_steps"] == 6


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    with pytest.raises(InputError, match="not a run"):
        rec.train(RecConfig(preset="test", output_dir=tmp_path, run_name="mine"))


def train_on(tmp_path, name, ratings, items, **settings):
    ratings.to_csv(tmp_path / f"{name}.csv.gz", index=False)
    items.to_parquet(tmp_path / f"{name}.parquet")
    files = {"interactions": tmp_path / f"{name}.csv.gz", "items": tmp_path / f"{name}.parquet"}
    return rec.train(RecConfig(preset="test", output_dir=tmp_path, run_name=name, **files, **settings))


def test_the_future_and_the_order_of_items_do_not_reach_the_weights(tmp_path):
    ratings, items = synthetic_shop()
    full = {name: RecConfig.model_fields[name].default for name in ("user_template", "item_template")}
    run = train_on(tmp_path, "first", ratings, items.assign(average_rating=5.0, rating_number=10), **full)
    ratings.loc[ratings.timestamp > ratings.timestamp.quantile(0.9), "rating"] = 1
    assert_same(
        run, train_on(tmp_path, "second", ratings, items.assign(average_rating=1.0, rating_number=99)[::-1], **full)
    )


@pytest.mark.parametrize("use_lora", [True, False])
def test_a_run_starts_from_anothers_weights_and_may_go_on_without_reasoning(tmp_path, use_lora):
    config = RecConfig(preset="test", output_dir=tmp_path, use_lora=use_lora)
    first = rec.train(config.changed(max_steps=0, rationales="none"))
    more = config.changed(init_from=first.folder, contrastive_steps=0, max_new_tokens=0)
    assert rec.train(more.changed(learning_rate=0)).results["valid"] == first.results["valid"]
    run = rec.train(more.changed(init_from=first.checkpoints / "checkpoint-2"))
    assert not run.results["chosen"]["reasoning"] and run.results["valid"] != first.results["valid"]
    with pytest.raises(InputError, match="init_from was trained with model"):
        rec.train(more.changed(model="random:qwen2"))


def test_a_catalog_smaller_than_k(tmp_path):
    ratings, items = synthetic_shop()
    run = train_on(tmp_path, "few", ratings[ratings.item_id < "P004"], items)
    assert run.results["test"]["hit_rate@5"] == 1
    assert len(Recommender.from_run(run.folder).recommend(["P000"], k=10).items) == 3


@pytest.mark.parametrize(
    "settings", [{"group_size": 1}, {"item_loss_weight": 0}, {"token_loss_weight": 0, "item_weighting": "uniform"}]
)
def test_each_term_alone_moves_an_adapter_that_plain_peft_loads(tmp_path, settings):
    run = rec.train(RecConfig(preset="test", output_dir=tmp_path, use_lora=True, contrastive_steps=0, **settings))
    model = PeftModel.from_pretrained(load_base("random:llama", "float32"), run.final)
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    assert json.loads((run.final / "recommender.json").read_text())["reasoning"]
