PYTHON ?= python3
WORKERS ?= 2
ON ?= 3.13
PINS ?= oldest
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest -n $(WORKERS)
CORE_SUITE = $(BIN)/python -m tests.install.core_suite --python $(ON) --pins $(PINS) -n $(WORKERS) --dist worksteal
WAREHOUSE := (snowflake or bigquery)

# Airflow starts its own commands by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow test-scheduler test-warehouses test-exhaustive test-warehouses-full test-account test-all
.PHONY: test-lakes test-install test-core bench lint docs constraints
.DELETE_ON_ERROR:

setup: $(INSTALLED)

demo: setup
	$(BIN)/airflow-rollback demo

test: setup
	$(PYTEST) -m "not slow and not exhaustive and not scheduler and not install and (smoke or not $(WAREHOUSE))"

test-slow: setup
	$(PYTEST) -m "slow and not exhaustive and not scheduler and not $(WAREHOUSE)"

# One process: the tests share a cluster, and run side by side in threads.
test-scheduler: setup
	$(BIN)/pytest tests/scheduler -m "not exhaustive"

test-warehouses: setup
	$(PYTEST) --dist worksteal -m "$(WAREHOUSE) and not slow and not exhaustive and not smoke and not scheduler"

test-exhaustive: setup
	$(PYTEST) --dist worksteal -m "exhaustive and not scheduler"
	$(BIN)/pytest tests/scheduler -m exhaustive

test-warehouses-full: setup
	$(PYTEST) --dist worksteal -m "$(WAREHOUSE) and not scheduler"

test-lakes: setup
	$(PYTEST) --dist worksteal -m "delta or iceberg" tests/lakes

test-install: setup
	$(PYTEST) --dist loadgroup tests/install
	$(CORE_SUITE) --sample

# ON is a version of Python, and PINS is oldest or newest.
test-core: setup
	$(CORE_SUITE)

# The conformance suite on a real account, which is billed for it. ONLY takes an expression of pytest's -k.
test-account: export ROLLBACK_TEST_ACCOUNT := $(value DB)
test-account: setup
	$(PYTEST) --tb=short tests/conformance/account.py $(if $(ONLY),-k "$(ONLY)")

test-all: test test-install test-slow test-warehouses test-scheduler

# ONLY names some of them, and PUBLISH=1 writes the figures into docs/benchmarks.md.
bench: setup
	$(BIN)/python -m tests.benchmarks $(ONLY) $(if $(PUBLISH),--publish)

lint: setup docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Into build/docs. Any warning fails it; --quiet would hide them, and pass.
docs: setup
	$(BIN)/mkdocs build --strict

# Keeps the pins that still fit. `make constraints UPGRADE=1` resolves them all afresh.
constraints: | $(UV)
	$(UV) pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet $(if $(UPGRADE),--upgrade) --output-file constraints.txt
	$(UV) pip compile pyproject.toml --extra postgres --extra mcp --extra demo --group core-tests --universal \
		--python-version 3.11 --resolution lowest-direct --no-header --no-annotate --quiet $(if $(UPGRADE),--upgrade) \
		--output-file constraints-oldest.txt

$(INSTALLED): pyproject.toml constraints.txt | $(UV)
	test -x $(BIN)/python || $(UV) venv .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt \
		--editable ".[all]" --group dev
	touch $@

# Debian's Python can have pip without venv, or venv without pip.
.tools/uv/bin/uv:
	$(PYTHON) -m pip install --quiet --upgrade --target .tools/uv "uv>=0.8" 2>/dev/null \
		|| { $(PYTHON) -m venv --clear .tools/uv && .tools/uv/bin/pip install --quiet "uv>=0.8"; }
