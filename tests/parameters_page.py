"""Writes docs/parameters.md from the configs, where each default and its description stand."""

import json
from pathlib import Path
from typing import get_args

from recnb.core.config import Settings
from recnb.instruct.config import InstructConfig
from recnb.locost.config import LocostConfig
from recnb.rec.config import RecConfig

PRESETS = ["demo", "cpu", "gpu", "paper"]
INTRODUCTION = """# Parameters

Pass any of these with `-p NAME VALUE`, or set it in a job's parameters cell. A value comes from you, else from the
preset, else from the default. Give a mapping as JSON: `-p lora_args '{"r": 8}'`. papermill reads `-p run_name 007` as
a number; `-r run_name 007` keeps the text. `make export` generates this page from the configs.
"""


def code(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return "(see `nbs/rec/r2ec/01_templates.ipynb`)" if "\n" in text else f"`{text}`" if text not in ("", "[]") else ""


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def fields(chosen):
    rows = []
    for name, field in chosen.items():
        choices = ", ".join(code(choice) for choice in get_args(field.annotation) if isinstance(choice, str))
        rows.append([code(name), code(field.default), field.description + (f" One of {choices}." if choices else "")])
    return table(["Name", "Default", "Meaning"], rows)


def presets(kind, **given):
    values = [kind.preset_values(preset, given) for preset in PRESETS]
    names = [name for name in kind.model_fields if any(name in own for own in values)]
    rows = [[code(name), *(code(own.get(name, kind.model_fields[name].default)) for own in values)] for name in names]
    return table([f"Presets{''.join(f' ({value})' for value in given.values())}", *PRESETS], rows)


def page():
    parts = [INTRODUCTION, "## Every job\n", fields(Settings.model_fields)]
    for kind in (RecConfig, InstructConfig, LocostConfig):
        common = {name: field.description for name, field in Settings.model_fields.items()}
        own = {name: field for name, field in kind.model_fields.items() if common.get(name) != field.description}
        stages = [{"stage": stage} for stage in ("finetune", "pretrain", "distill")] if kind is LocostConfig else [{}]
        parts += [f"## {kind.job}.ipynb\n", fields(own), *(presets(kind, **given) for given in stages)]
    return "\n".join(parts)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs/parameters.md").write_text(page(), "utf-8")
