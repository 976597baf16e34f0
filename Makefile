# conda-forge is the only source of Detectron2. Without a conda tool, or a build for this platform, pip does the rest.
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint

setup: .venv/.installed

$(BIN)/python:
	$(if $(CONDA),$(CONDA) env create --yes --quiet --prefix $(CURDIR)/.venv --file environment.yml ||) \
		{ rm -rf .venv && $(PYTHON) -m venv .venv; }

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
