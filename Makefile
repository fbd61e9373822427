PYTHON ?= python3
WORKERS ?= 2
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest -n $(WORKERS)

# Airflow starts its own commands by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow test-scheduler test-all lint constraints
.DELETE_ON_ERROR:

setup: $(INSTALLED)

demo: setup
	$(BIN)/airflow-rollback demo

test: setup
	$(PYTEST) -m "not slow and not scheduler"

test-slow: setup
	$(PYTEST) -m "slow and not scheduler"

# One process: the tests share a cluster, and run side by side in threads.
test-scheduler: setup
	$(BIN)/pytest tests/scheduler

test-all: test test-slow test-scheduler

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps the pins that still fit. `make constraints UPGRADE=1` moves them all to the newest.
constraints: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet $(if $(UPGRADE),--upgrade) --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt | $(UV)
	test -x $(BIN)/python || $(UV) venv .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt \
		--editable ".[all]" --group dev
	touch $@

# Debian's Python can have pip without venv, or venv without pip.
.tools/uv/bin/uv:
	$(PYTHON) -m pip install --quiet --upgrade --target .tools/uv "uv>=0.8" 2>/dev/null \
		|| { $(PYTHON) -m venv --clear .tools/uv && .tools/uv/bin/pip install --quiet "uv>=0.8"; }
