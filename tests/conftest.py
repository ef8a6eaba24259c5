import os
import time
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "agg")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets (`data/`) and reference values (`golden/`), which are not part of the project."""
    if not os.environ.get("RECNB_TEST_DATA"):
        pytest.skip("RECNB_TEST_DATA is not set")
    return Path(os.environ["RECNB_TEST_DATA"])


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait


@pytest.fixture
def base_model(tmp_path):
    """A tiny model saved to a folder, with a tokenizer that has no chat template."""
    from recnb.lm.tiny import byte_tokenizer, random_config, random_model

    def save(kind, adds_bos=False):
        folder, tokenizer = tmp_path / f"base-{kind}", byte_tokenizer(chat=False)
        if adds_bos:
            tokenizer.add_bos_token = True
        random_model(random_config(f"random:{kind}")).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def t5_folder(tmp_path_factory):
    """A tiny T5 v1.1 in a folder."""
    import torch
    from transformers import T5Config, T5ForConditionalGeneration

    from recnb.lm.tiny import byte_tokenizer

    torch.manual_seed(0)
    shape = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_heads": 2, "num_layers": 2, "vocab_size": 259}
    config = T5Config(**shape, feed_forward_proj="gated-gelu", decoder_start_token_id=0)
    folder = tmp_path_factory.mktemp("t5")
    T5ForConditionalGeneration(config).save_pretrained(folder)
    byte_tokenizer(chat=False).save_pretrained(folder)
    return folder
