VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest
LOWEST_TESTS := tests/catalogue tests/ingest tests/sources tests/stored tests/service/test_load.py \
	tests/test_outputs.py tests/test_docs.py

.PHONY: demo test test-slow test-lowest lint

demo: $(VENV)/.product
	$(BIN)/icucast demo --overwrite

test: $(VENV)/.tests
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m 'not slow'

# The tests on real data, which ICUCAST_TEST_DATA names, and those that run whole studies or kill processes.
test-slow: $(VENV)/.tests
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow

# Reading, stored runs, the service and the manual's examples, on the lowest versions that are declared.
test-lowest: | $(BIN)/pip
	$(BIN)/pip install -q uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install -q --python $(LOWEST) --resolution lowest-direct -e '.[serve,cluster,tune,sql]'
	$(BIN)/uv pip install -q --python $(LOWEST) httpx hypothesis meds-evaluation pandas pytest pytest-xdist xlsxwriter
	$(LOWEST)/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal $(LOWEST_TESTS)

lint: $(VENV)/.tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[test]'
	touch $@ $(VENV)/.product
