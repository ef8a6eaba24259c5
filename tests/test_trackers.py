"""Metrics reach a tracker that is asked for. wandb runs offline."""

import pytest

from recnb.core.launch import launch
from recnb.instruct.config import InstructConfig


def test_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = launch(InstructConfig(preset="test", output_dir=tmp_path, report_to="tensorboard"))
    logged = events.EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [point.value for point in logged.Scalars("train/loss")] == pytest.approx(list(run.metrics.loss.dropna()))
    assert logged.Scalars("eval/loss")


def test_wandb(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = launch(InstructConfig(preset="test", output_dir=tmp_path, report_to="wandb"))
    [file] = run.folder.glob("wandb/offline-run-*/*.wandb")
    assert b"train/loss" in file.read_bytes() and b"eval/loss" in file.read_bytes()
