"""Rollouts from vLLM: against a stand-in, and against a real engine when RECNB_TEST_VLLM names a model."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
from peft import PeftModel

from recnb.core.errors import InputError
from recnb.core.launch import launch
from recnb.lm.loading import load_base, load_tokenizer
from recnb.lm.model import LanguageModel
from recnb.lm.policy import Policy
from recnb.lm.sampling import Ending, sample
from recnb.rec.config import RecConfig
from recnb.rec.job import train


class StandIn:
    """An engine with its own weights, which change only through the calls that change vLLM's."""

    def __init__(self, model, tokenizer, dtype, logprobs_mode, max_lora_rank=None, **options):
        assert logprobs_mode == "processed_logprobs" and max_lora_rank in (None, 8)
        assert os.environ["VLLM_NO_USAGE_STATS"] == "1" and os.environ["VLLM_HOST_IP"] == "127.0.0.1"
        self.folder, self.dtype, self.tokenizer = model, dtype, load_tokenizer(tokenizer)
        self.model, self.awake, self.cached, self.adapters, self.seeds = load_base(model, dtype), True, None, {}, []
        self.version = self.copies = 0

    def sleep(self, level):
        self.awake, self.copies = False, self.copies + (level == 1)
        assert self.copies <= 1  # of every weight to the host, which must not happen at each step
        for weight in self.model.parameters() if level == 2 else ():
            weight.data.neg_()  # what it holds afterwards is of no use

    def wake_up(self):
        self.awake = True

    def reset_prefix_cache(self):
        self.cached = None

    def collective_rpc(self, method, kwargs):
        assert self.awake and method == "reload_weights"
        self.model.load_state_dict(dict(kwargs["weights_iterator"]), strict=False)
        self.version += 1

    def generate(self, prompts, parameters, lora_request, use_tqdm):
        assert self.awake and self.cached in (None, self.version)
        self.cached, model = self.version, self.model
        if lora_request and lora_request.lora_int_id not in self.adapters:
            base = load_base(self.folder, self.dtype)
            self.adapters[lora_request.lora_int_id] = PeftModel.from_pretrained(base, lora_request.lora_path)
        lm = LanguageModel(self.adapters[lora_request.lora_int_id] if lora_request else model, self.tokenizer)
        seeds = [one.seed + member for one in parameters for member in range(one.n)]
        assert len(set(seeds)) == len(seeds) or not self.seeds  # the trial at start-up is not trained on
        self.seeds += seeds
        return [self.answer(lm, *request) for request in zip(prompts, parameters, strict=True)]

    def answer(self, lm, prompt, asked):
        ending = Ending(self.tokenizer, asked.max_tokens, frozenset(asked.stop_token_ids), asked.stop)
        policy, outputs = Policy(asked.temperature, asked.top_k, asked.top_p), []
        for one in sample(lm, [prompt["prompt_token_ids"]], ending, 1024, policy, asked.n, [[asked.seed]]):
            logprobs = [
                {token: SimpleNamespace(logprob=logp)} for token, logp in zip(one.tokens, one.logps, strict=True)
            ]
            outputs.append(SimpleNamespace(token_ids=one.tokens, logprobs=logprobs))
        return SimpleNamespace(outputs=outputs)


@pytest.fixture
def vllm(monkeypatch):
    def request(name, number, path):
        return SimpleNamespace(lora_int_id=number, lora_path=path)

    module = SimpleNamespace(LLM=StandIn, SamplingParams=SimpleNamespace, __spec__=ModuleSpec("vllm", None))
    monkeypatch.setitem(sys.modules, "vllm", module)
    monkeypatch.setitem(sys.modules, "vllm.lora.request", SimpleNamespace(LoRARequest=request))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return module


def configured(folder, **settings):
    common = {"preset": "test", "output_dir": folder, "use_vllm": True, "lora_args": {"r": 4}, "contrastive_steps": 1}
    return RecConfig(**common | {"gen_temperature": 2, "learning_rate": 0.01} | settings)


def mismatches(run):
    return [line["sampler_mismatch"] for line in run.lines if "sampler_mismatch" in line]


@pytest.mark.parametrize("use_lora", [True, False])
def test_the_engine_follows_every_update_and_a_resume(vllm, tmp_path, use_lora):
    for steps in (3, 5):
        run = train(configured(tmp_path, use_lora=use_lora, max_steps=steps, dtype="float32", gen_top_k=2))
    assert run.results["sampler"] == "VllmSampler" and len(mismatches(run)) == 5 and max(mismatches(run)) < 1e-4


def test_an_engine_that_keeps_old_weights_is_caught(vllm, tmp_path, monkeypatch):
    monkeypatch.setattr(StandIn, "collective_rpc", lambda *args, **kwargs: None)
    with pytest.raises(InputError, match="vLLM and the trainer disagree"):
        train(configured(tmp_path, contrastive_learning_rate=0.1, gen_temperature=1))


def test_an_engine_that_falls_behind_later_is_caught(vllm, tmp_path, monkeypatch):
    reload = StandIn.collective_rpc
    monkeypatch.setattr(StandIn, "collective_rpc", lambda self, *a, **k: self.version < 4 and reload(self, *a, **k))
    with pytest.raises(InputError, match="vLLM and the trainer disagree"):
        train(configured(tmp_path, max_steps=12, learning_rate=0.03, lr_scheduler_type="constant", gen_temperature=1))


@pytest.mark.parametrize("settings", [{"gen_temperature": 2.5}, {"use_lora": True, "lora_args": {"use_dora": True}}])
def test_what_the_engine_cannot_do_is_refused(vllm, tmp_path, settings):
    with pytest.raises(InputError, match="vLLM takes neither"):
        train(configured(tmp_path, **settings))


def test_a_missing_engine_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(InputError, match="vLLM is not installed"):
        train(configured(tmp_path))


@pytest.mark.skipif(not os.environ.get("RECNB_TEST_VLLM"), reason="RECNB_TEST_VLLM is not set")
@pytest.mark.parametrize("use_lora", [True, False])
def test_a_real_engine(tmp_path, use_lora):
    dtype, rounding = ("bfloat16", 0.08) if use_lora else ("float32", 0.005)
    settings = {"model": os.environ["RECNB_TEST_VLLM"], "use_lora": use_lora, "learning_rate": 1e-3, "dtype": dtype}
    for steps in (3, 5):
        run = launch(configured(tmp_path, max_steps=steps, **settings))
    print(mismatches(run))
    assert run.results["sampler"] == "VllmSampler" and len(mismatches(run)) == 5 and max(mismatches(run)) < rounding
