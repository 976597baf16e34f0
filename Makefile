# conda-forge is the only source of Detectron2. Without a conda tool, or a build for this platform, pip does the rest.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
PYTHON ?= python3
BIN := .venv/bin
TOO_OLD := det-lynx needs Python 3.11 or later. Name one with: make PYTHON=python3.12
PLAIN_VENV = { $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "$(TOO_OLD)")' && $(PYTHON) -m venv --clear .venv; }

.PHONY: setup demo test lint

setup: .venv/.installed

$(BIN)/python:
	$(if $(CONDA),$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/.venv" --file environment.yml ||) $(PLAIN_VENV)

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: runs/demo/metrics.json
	$(BIN)/det-lynx visualize runs/demo/model datasets/demo/JPEGImages/val_0000.jpg --out runs/demo-overlay --overwrite
	@echo "Open runs/demo/report.html in a browser."

runs/demo/metrics.json: | setup
	$(BIN)/python tools/train_incremental.py --config demo.yaml

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
