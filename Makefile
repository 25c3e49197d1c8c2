PYTHON ?= python3
NODES ?= 2
JOB ?= jobs/elastic.yaml
SEED ?= 0
DEVICE ?= cuda
BIN := .venv/bin
INSTALLED := .venv/.installed
AZURITE_VERSION := 3.35.0
AZURITE := .venv/azurite/.installed-$(AZURITE_VERSION)
MLFLOW_VERSION := 3.19.0
MLFLOW_SERVER := .venv/mlflow-server/.installed-$(MLFLOW_VERSION)

.PHONY: install demo test test-all chaos bench gpu-check lint cluster-up submit cluster-down

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raypipe demo

test: install
	$(BIN)/pytest -m 'not slow and not chaos' --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The emulator of Azure storage. Without npm, the tests that need it are skipped.
$(AZURITE): | $(INSTALLED)
	if command -v npm >/dev/null; then \
		npm install --prefix $(@D) --no-package-lock --ignore-scripts --no-audit --no-fund --no-update-notifier \
			--loglevel error azurite@$(AZURITE_VERSION) && touch $@; \
	fi

# A real MLflow server. The full package conflicts with constraints.txt, so it has an environment of its own.
$(MLFLOW_SERVER): | $(INSTALLED)
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet mlflow==$(MLFLOW_VERSION)
	touch $@

test-all: test $(AZURITE) $(MLFLOW_SERVER)
	$(BIN)/pytest -m 'slow and not chaos'

chaos: install
	CHAOS_SEED=$(SEED) $(BIN)/pytest -m chaos --capture=no

bench: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/speed/compare.py

# This installs nothing, so that it also runs in a GPU image that has its own torch and no Ray.
gpu-check:
	PYTHONPATH=.$${PYTHONPATH:+:$$PYTHONPATH} $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py --device $(DEVICE)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cluster-up: install
	$(BIN)/raypipe cluster up --nodes $(NODES)

submit: install
	$(BIN)/raypipe demo --data-only
	$(BIN)/ray job submit --address http://127.0.0.1:8265 -- raypipe train $(JOB)

cluster-down: install
	$(BIN)/raypipe cluster down
