"""The trained text is the template's, for real templates, and an export answers as its run does."""

import importlib.util
import io
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from recnb.core.errors import InputError
from recnb.instruct.assistant import Assistant, export
from recnb.instruct.collators import Formatter
from recnb.instruct.config import CHATML, InstructConfig
from recnb.instruct.data import prepare, preview
from recnb.instruct.job import train
from recnb.lab.cli import main
from recnb.lm.tiny import byte_tokenizer

TEMPLATES = sorted((Path(importlib.util.find_spec("trl").origin).parent / "chat_templates").glob("*.jinja"))
TEMPLATES += sorted(Path(os.environ.get("RECNB_TEST_DATA", "/none")).glob("cases/templates/*.jinja"))
BY_NAME = {path.stem: path for path in TEMPLATES}
REWORDED = ("lfm2_2_5_v4", "lfm2_2_5_vl_v2")  # their prompts keep a thought that the answered chat has lost
PARTED = ("idefics", "llava", "smolvlm")  # they take content only as a list of parts
TOOL = {
    "name": "weigh",
    "description": "Weighs",
    "parameters": {"type": "object", "properties": {"crate": {"type": "integer", "description": "Which"}}},
}


def random_chat(rng, thoughts=False, tools=False):
    """Each text in it is a word that is nowhere else."""
    chat = []
    for number in range(rng.integers(1, 4)):
        chat.append({"role": "user", "content": f"Question{number} here"})
        if tools and rng.random() < 0.7:
            call = {
                "id": f"call0000{number}",
                "type": "function",
                "function": {"name": "weigh", "arguments": {"crate": 7070 + number}},
            }
            chat.append({"role": "assistant", "content": "", "tool_calls": [call]})
            chat.append({"role": "tool", "name": "weigh", "tool_call_id": call["id"], "content": f"Reply{number} here"})
        chat.append({"role": "assistant", "content": f"Answer{number} here"})
        if thoughts:
            chat[-1]["reasoning_content"] = f"Thought{number} here"
    return chat


def example_of(chat, tools=None):
    last = {key: value for key, value in chat[-1].items() if key not in ("role", "content")}
    return {
        "messages": chat[:-1],
        "references": [chat[-1]["content"]],
        "last_turn": last,
        "tools": tools,
        "file": "",
        "line": 1,
    }


def follow(path, kinds):
    """Check the template on chats of each kind, and return why any were refused."""
    tokenizer, rng, refused = byte_tokenizer(chat=False), np.random.default_rng(0), {}
    try:
        formatter = Formatter(
            tokenizer, InstructConfig(preset="test", dtype="float32", chat_template=path, max_len=20_000)
        )
    except InputError as error:
        return {"all": str(error)}
    exported = formatter.format.for_export()
    for kind in kinds:
        chat = random_chat(rng, kind == "thoughts", kind == "tools")
        tools = [{"type": "function", "function": TOOL}] if kind == "tools" else None
        try:
            shown, [rows] = formatter.shown([example_of(chat, tools)]), formatter.labelled([example_of(chat, tools)])
        except InputError as error:
            refused[kind] = str(error)
            continue
        trained = "".join(tokenizer.decode(row.tokens[row.labelled]) for row in rows)
        assert "Question" not in trained and "Reply" not in trained
        answers = [at for at, turn in enumerate(chat) if turn["role"] == "assistant"]
        assert sum(
            int(np.isin(row.tokens[row.labelled], list(formatter.format.stop_ids)).sum()) for row in rows
        ) >= len(answers)
        for at in answers:
            texts = [
                chat[at]["content"],
                chat[at].get("reasoning_content", ""),
                *(str(call["function"]["arguments"]["crate"]) for call in chat[at].get("tool_calls", [])),
            ]
            assert all(trained.count(text) == 1 for text in texts if text)
            [prompt] = formatter.prompts([(chat[:at], tools)])
            assert any(row.tokens[: len(prompt)].tolist() == prompt for row in rows)
            if not {"thoughts": formatter.format.shows_thoughts, "tools": formatter.format.takes_objects}.get(
                kind, True
            ):
                continue  # plain transformers must be given those in the template's own form
            plainly = tokenizer.apply_chat_template(
                chat[:at], tools, chat_template=exported, add_generation_prompt=True
            )
            assert plainly["input_ids"] == prompt
        if kind == "plain" or (kind == "thoughts" and formatter.format.shows_thoughts and path.stem not in REWORDED):
            if path.stem.startswith(PARTED):
                chat = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in chat]
            own = [tokenizer.apply_chat_template(chat[: at + 1], tokenize=False) for at in answers]
            assert all(row["text"] in own for row in shown) and shown[-1]["text"] == own[-1]
    return refused


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_template_is_followed_or_refused(path):
    refused = follow(path, ["plain", "plain", "thoughts", "tools"])
    has_no_closing_token = path.stem.startswith("glm") and not path.stem.endswith("training")
    assert bool(refused.keys() & {"all", "plain"}) == has_no_closing_token, refused


@pytest.mark.parametrize("name", ["gemma", "mistral_nemo", "qwen3"])
def test_a_system_turn_is_in_the_text_and_in_the_prompt(name):
    formatter = Formatter(byte_tokenizer(), InstructConfig(preset="test", chat_template=BY_NAME[name]))
    chat = [{"role": "system", "content": "Be brief."}, *random_chat(np.random.default_rng(0))]
    assert all(row["text"].count("Be brief.") == 1 for row in formatter.shown([example_of(chat)]))
    [prompt], [rows] = formatter.prompts([(chat[:-1], None)]), formatter.labelled([example_of(chat)])
    assert rows[-1].tokens[: len(prompt)].tolist() == prompt


def test_a_templates_variables_and_thoughts():
    config = InstructConfig(preset="test", chat_template=BY_NAME["qwen3"])
    assert preview(config).trained[0].startswith("<think>")
    assert not preview(config.changed(chat_template_kwargs={"enable_thinking": False})).trained[0].startswith("<think>")
    without_thought = Formatter.of(config).format.without_thought
    assert without_thought("<think>\nHm.\n</think>\n\nYes.<|im_end|>") == "Yes." and not without_thought(
        "<think>Hm, and"
    )


@pytest.mark.parametrize(
    "settings", [{"template": "plain"}, {"chat_template": CHATML}, {"chat_template": BY_NAME["gemma"]}]
)
def test_a_model_that_needs_a_bos_token_gets_exactly_one(base_model, settings):
    text = preview(InstructConfig(preset="test", model=base_model("llama", adds_bos=True), **settings)).text[0]
    assert text.startswith("<|bos|>") and text.count("<|bos|>") == 1


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {"chat_template": "chatml", "use_lora": True}),
        ("llama", {"chat_template": "chatml", "use_lora": True}),
        ("llama", {"chat_template": BY_NAME["qwen3"], "chat_template_kwargs": {"enable_thinking": False}}),
        ("gpt2", {"use_lora": True, "lora_args": {"target_modules": ["wte", "c_attn"]}}),
        ("gemma2", {"chat_template": "chatml", "use_lora": True, "lora_args": {"target_modules": ["lm_head"]}}),
    ],
)
def test_an_export_answers_as_the_run_did(base_model, tmp_path, kind, settings):
    common = {"preset": "test", "dtype": "float32", "output_dir": tmp_path, "max_len": 256}
    run = train(InstructConfig(model=base_model(kind), **common, **settings))
    assistant, folder = Assistant.from_run(run, "float32"), export(run, tmp_path / "export")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a colour."}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    assert inputs["input_ids"].tolist() == assistant.formatter.prompts([(chat, None)])
    reply = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
    assert tokenizer.decode(reply, skip_special_tokens=True).strip() == assistant.ask(chat)

    # Training logged this loss with the adapter apart, and nothing merged.
    config = run.config(InstructConfig)
    rows = [row for own in assistant.formatter.labelled(prepare(config).valid) for row in own]
    model.set_attn_implementation("eager")
    logps = [
        model(torch.tensor(row.tokens[None]).long())
        .logits[0]
        .log_softmax(-1)[row.labelled - 1, row.tokens[row.labelled]]
        for row in rows
    ]
    assert -torch.cat(logps).mean().item() == pytest.approx(run.results["chosen"]["loss"], abs=1e-3)
    assert run.results["chosen"]["loss"] < run.results["baselines"]["before"]["loss"]


def test_the_commands_ask_and_export(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.stdin", io.StringIO("Name a colour."))
    run = train(InstructConfig(preset="test", output_dir=tmp_path))
    capsys.readouterr()
    assert main(["ask", str(run.folder)]) == 0 and main(["ask", str(run.folder), "Name a colour."]) == 0
    printed = capsys.readouterr().out
    assert printed.strip() and printed == printed[: len(printed) // 2] * 2
    assert [main(["export", str(run.folder), str(tmp_path / "model")]) for _ in range(2)] == [0, 2]
