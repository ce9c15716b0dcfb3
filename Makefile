PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PARALLEL := --numprocesses=3 --dist=loadgroup --no-loadscope-reorder

.PHONY: demo test test-long test-lowest test-newest check docs parts benchmark

demo: $(VENV)/.installed
	$(BIN)/monitor demo

test: parts
	$(BIN)/python -m pytest $(PARALLEL) -m "not long"

test-long: parts
	$(BIN)/python -m pytest $(PARALLEL) -m long

# All tests in a new environment: on the lowest declared versions, or on the newest Python.
test-lowest test-newest: test-%: parts
	$(BIN)/python -m studies.versions $* $(PARALLEL)

check: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the manual's tables of keys, commands and series from the code.
docs: $(VENV)/.installed
	$(BIN)/python -m docs.tables

benchmark: parts
	$(BIN)/python -m benchmarks

# Kafka, Apicurio, Prometheus, Alertmanager and nginx, which the tests start by themselves.
parts: $(VENV)/.installed-dev
	$(BIN)/python -m tests.parts.install
	$(BIN)/python -m tests.parts.deploy_tools

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
