# The first Python of 3.14 or later, preferring 3.14, which vLLM needs. Each is tried from / as well, because
# pyenv follows .python-version here and would hide the others.
NEW_ENOUGH := import sys; assert sys.version_info >= (3, 14); print(sys.executable)
PYTHON ?= $(shell for name in python3.14 python3.15 python3; do for place in . /; do \
	(cd $$place && $$name -c '$(NEW_ENOUGH)') 2>/dev/null && exit; done; done)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: setup demo lab export lessons site examples test

setup: .venv/installed

.venv/installed: settings.ini constraints.txt pyproject.toml
	@test -n "$(PYTHON)" || { echo "recnb needs Python 3.14 or later. Install it, or set PYTHON to its path."; exit 1; }
	.venv/bin/python -c '$(NEW_ENOUGH); import pip' >/dev/null 2>&1 || $(PYTHON) -m venv --clear .venv
	.venv/bin/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	@# On every core, where pip would use one. Some libraries ship files that are not meant to compile.
	@.venv/bin/python -W ignore -m compileall -qq -j 0 .venv/lib recnb || true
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

lessons: export
	.venv/bin/python tests/lessons.py

site: setup
	@command -v quarto >/dev/null || { echo "The site needs Quarto: conda install -c conda-forge quarto"; exit 1; }
	.venv/bin/nbdev-docs
	.venv/bin/python tests/links.py _docs

examples: setup
	for job in train train_instruct train_locost; do .venv/bin/recnb run $$job -p run_name example-$$job || exit; done
	.venv/bin/recnb sweep train -p preset test -p run_name rates -g learning_rate 1e-3 1e-4 --seeds 1 2
	.venv/bin/recnb run compare -p run_name example-compare -p runs "rates-*"
	for report in runs/example-*.ipynb; do .venv/bin/nbdev-clean --fname $$report; done

test: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy & OMP_NUM_THREADS=1 .venv/bin/nbdev_test --n-workers 2 && wait $$!
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist worksteal
