"""Four-bit weights: each language-model job trains, resumes and answers, and an export is the same model."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from recnb.instruct.assistant import Assistant, export
from recnb.lab.check import try_job
from recnb.lm.trials import save_model

bitsandbytes = pytest.importorskip("bitsandbytes")


@pytest.fixture
def settings(tmp_path):
    return {"model": save_model(tmp_path / "base", "qwen2"), "use_lora": True, "load_in_4bit": True, "dtype": "float32"}


def test_a_recommender_trains_on_four_bit_weights(tmp_path, settings):
    assert try_job("train", tmp_path, **settings)


def test_an_export_has_the_weights_that_were_trained_beside(tmp_path, settings):
    try_job("train_instruct", tmp_path, **settings)
    lm = Assistant.from_run(tmp_path / "train_instruct", "float32").lm
    assert any(isinstance(layer, bitsandbytes.nn.Linear4bit) for layer in lm.model.modules()) and not lm.slow_reason
    plain = AutoModelForCausalLM.from_pretrained(export(tmp_path / "train_instruct", tmp_path / "plain"))
    tokens = list(range(3, 30))
    assert not hasattr(plain.config, "quantization_config")
    torch.testing.assert_close(plain(torch.tensor([tokens])).logits[0, -1:], lm.logits(lm.states([tokens])).cpu())
