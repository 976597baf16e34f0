# .venv has the Python that .python-version names. Detectron2 comes only from conda-forge, whose builds need an
# older one, so Faster R-CNN has .venv-detectron2. `make CONDA=` goes without that.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
BIN := .venv/bin
DETECTRON2 := .venv-detectron2
WITH_FASTER_RCNN := tests/proposers tests/training $(patsubst %,tests/product/test_%.py,manual provenance stored_models update)
# The tests' networks are tiny, so a process for each core is faster than threads.
EACH_CORE := OMP_NUM_THREADS=1
SHARED := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo test accuracy lint page check-page

setup: .venv/.installed $(if $(CONDA),$(DETECTRON2)/.installed)

.venv/.python-$(VERSION):
	tools/make_venv.sh "$(VERSION)" "$(PYTHON)" "$(CONDA)"
	touch $@

.venv/.installed: pyproject.toml .venv/.python-$(VERSION)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(DETECTRON2)/.created: environment.yml
	rm -rf $(DETECTRON2)
	$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/$(DETECTRON2)" --file environment.yml \
	  || { echo "Detectron2 could not be installed. To go without Faster R-CNN, add CONDA= to the command."; exit 1; }
	touch $@

$(DETECTRON2)/.installed: pyproject.toml $(DETECTRON2)/.created
	$(DETECTRON2)/bin/python -m pip install --quiet --editable . pytest pytest-xdist hypothesis
	touch $@

demo: runs/demo/metrics.json
	$(BIN)/det-lynx visualize runs/demo/model datasets/demo/JPEGImages/val_0000.jpg --out runs/demo-overlay --overwrite
	@echo "Open runs/demo/report.html in a browser."

runs/demo/metrics.json: | .venv/.installed
	$(BIN)/python tools/train_incremental.py --config demo.yaml

test: setup
	$(EACH_CORE) $(BIN)/python -m pytest $(SHARED) $(if $(CONDA),-m "not accuracy and not detectron2")
	$(if $(CONDA),$(EACH_CORE) $(DETECTRON2)/bin/python -m pytest $(SHARED) -m detectron2 $(WITH_FASTER_RCNN))

accuracy: .venv/.installed
	$(BIN)/python -m pytest -m accuracy tests/product/test_accuracy.py

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The studio's page. Only these targets need Node.js, since the built copy is committed.
studio/node_modules/.installed: studio/package.json studio/package-lock.json
	npm --prefix studio ci
	touch $@

page: studio/node_modules/.installed
	npm --prefix studio run build

check-page: studio/node_modules/.installed
	npm --prefix studio run check
	npm --prefix studio run build -- --logLevel warn --outDir node_modules/.page
	@diff --recursive --brief studio/node_modules/.page det_lynx/studio/page \
	  || { echo "det_lynx/studio/page is stale. Run \`make page\`, and commit it."; exit 1; }
