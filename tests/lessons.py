"""Runs the source notebooks and stores their outputs, less whatever tells of one machine or one moment."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

NOTEBOOKS = Path(__file__).parent.parent / "nbs"
_PATHS = r"/tmp/|/home/|site-packages| at 0x"
_PROGRESS = r"\b\d+:\d\d [a-z]|\d ?(it/s|s/it)|^starting$"
_HARDWARE = r"CPU cores|'cores':"
PASSING = re.compile(f"{_PATHS}|{_PROGRESS}|{_HARDWARE}")


def lessons():
    """All but the jobs, which are templates, and the benchmarks."""
    in_folders = [path for path in NOTEBOOKS.glob("*/**/*.ipynb") if re.match(r"\d\d_", path.name)]
    sources = [
        path
        for path in in_folders
        if not any(part.startswith((".", "_")) for part in path.relative_to(NOTEBOOKS).parts)
    ]
    return [NOTEBOOKS / "index.ipynb", NOTEBOOKS / "howto.ipynb", *sorted(sources)]


def text_of(output):
    shown = [output.get("text", ""), *(own for kind, own in output.get("data", {}).items() if kind.startswith("text/"))]
    return "".join("".join(part) for part in shown)


def is_lasting(output):
    return output.get("name") != "stderr" and not PASSING.search(text_of(output))


def tidy(path):
    notebook = json.loads(path.read_text("utf-8"))
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell["metadata"].pop("execution", None)
            cell["execution_count"], cell["outputs"] = None, list(filter(is_lasting, cell["outputs"]))
            for output in cell["outputs"]:
                output |= {"execution_count": None} if "execution_count" in output else {}
    path.write_text(json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    command = [Path(sys.executable).with_name("nbdev_test"), "--save", "--n-workers", "2"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    done = subprocess.run([*command, "--file-re", r"^(\d\d_|index|howto)"], env=environment)
    for lesson in lessons():
        tidy(lesson)
    sys.exit(done.returncode)
