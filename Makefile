PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: setup demo lab export site test

setup: .venv/installed

.venv/installed: settings.ini constraints.txt pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: setup
	.venv/bin/recnb run train -p run_name demo
	@echo "Read the report with: .venv/bin/jupyter lab runs/demo.ipynb"

lab: setup
	.venv/bin/jupyter lab nbs/index.ipynb

export: setup
	.venv/bin/ruff format --quiet
	.venv/bin/nbdev-export
	.venv/bin/python tests/parameters_page.py

site: setup
	@command -v quarto >/dev/null || { echo "The site needs Quarto: conda install -c conda-forge quarto"; exit 1; }
	.venv/bin/nbdev-docs
	.venv/bin/python tests/links.py _docs

test: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	OMP_NUM_THREADS=1 .venv/bin/nbdev_test --n-workers 2
	.venv/bin/pytest
