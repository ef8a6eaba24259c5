"""RecTools' SASRec and EASE for `ranking.ipynb`, run by a Python that RecTools installs on.

The arguments are a folder and a precision. The folder holds `events.csv`: user, item and split, each user's rows in
order. This adds each model's best items for every test user, and `seconds.json`. All is chosen on validation.
"""

import copy
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch.nn.functional as F
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import EASEModel, SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule

SASREC = {"n_blocks": 2, "n_heads": 2, "n_factors": 128, "dropout_rate": 0.5, "session_max_len": 20, "lr": 0.002}
EPOCHS, PATIENCE = 200, 5
REGULARIZATIONS = (30.0, 150.0, 500.0)

folder, precision = Path(sys.argv[1]), sys.argv[2]
events = pd.read_csv(folder / "events.csv")
events = events.assign(weight=1.0, datetime=pd.to_datetime(np.arange(len(events)), unit="s"))
training = events[events.split == "train"]
known = {"valid": Dataset.construct(training)}
# The models have no row for an item that no training event has.
known["test"] = Dataset.construct(
    pd.concat([training, events[(events.split == "valid") & events.item_id.isin(training.item_id)]])
)


def recommend(model, split: str, k: int) -> pd.DataFrame:
    users = events.user_id[events.split == split].to_numpy()
    return model.recommend(users, known[split], k, filter_viewed=True)


def validation_ndcg(model) -> float:
    targets = events[events.split == "valid"]
    hits = recommend(model, "valid", 10).merge(targets, on=["user_id", "item_id"])
    return float((1 / np.log2(1 + hits["rank"])).sum() / len(targets))


def trainer() -> Trainer:
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(precision="bf16-mixed" if precision == "bfloat16" else "32-true", logger=False, **quiet)


class SkipPadding(TransformerLightningModule):
    """RecTools' own full softmax, without the logits of padding. Its gradient is the same, and takes far less time."""

    def training_step(self, batch, batch_idx):
        items = self.torch_model.item_model.get_all_embeddings()
        real = batch["y"] > 0
        states = self.torch_model.encode_sessions(batch, items)[real]
        return F.cross_entropy(states @ items.T, batch["y"][real])


def sasrec() -> dict:
    """Train until validation stops rising. Only the training is timed."""
    seed_everything(0)
    model = SASRecModel(get_trainer_func=trainer, lightning_module_type=SkipPadding, **SASREC)
    seconds, best = 0.0, {"valid": -1.0}
    for epoch in range(1, EPOCHS + 1):
        start = time.perf_counter()
        model.fit_partial(known["valid"], 1, 1)
        seconds += time.perf_counter() - start
        score = validation_ndcg(model)
        print(f"epoch {epoch}: {score:.4f} after {seconds:.0f} s", flush=True)
        if score > best["valid"]:
            best = {"valid": score, "epoch": epoch, "seconds to that epoch": seconds}
            weights = copy.deepcopy(model.torch_model.state_dict())
        if epoch - best["epoch"] >= PATIENCE:
            break
    model.torch_model.load_state_dict(weights)
    recommend(model, "test", 20).to_csv(folder / "SASRec.csv")
    return best | {"seconds": seconds}


def ease() -> dict:
    best = {"valid": -1.0}
    for regularization in REGULARIZATIONS:
        start = time.perf_counter()
        model = EASEModel(regularization).fit(known["valid"])
        seconds = time.perf_counter() - start
        score = validation_ndcg(model)
        print(f"regularization {regularization}: {score:.4f}", flush=True)
        if score > best["valid"]:
            best = {"valid": score, "regularization": regularization, "seconds": seconds}
            recommend(model, "test", 20).to_csv(folder / "EASE.csv")
    return best


(folder / "seconds.json").write_text(json.dumps({"SASRec": sasrec(), "EASE": ease()}))
