PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Without bytecode, each process that a test starts compiles forerun again. Idle BLAS threads spin.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 -rfEs

.PHONY: demo test test-all test-long test-local test-servers lint setup

demo: $(READY)
	@$(BIN)/python examples/flights/prepare.py
	@$(BIN)/python examples/flights/demo.py

test: test-local test-servers

test-local: $(READY)
	$(PYTEST) -m "not slow and not server"

# Without PostgreSQL or Java, the tests that need it are skipped and say so. In CI they fail.
test-servers: $(READY)
	-@tests/install-servers
	$(PYTEST) -m "not slow and server"

# What CI runs: the slow tests too, in one session.
test-all: $(READY)
	tests/install-servers
	$(PYTEST) --dist worksteal --durations 15

# Every TPC query on every engine, more seeds, and the benchmarks that take long at any size.
test-long:
	FORERUN_LONG=1 $(MAKE) test-all

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

# Dependency groups need pip 25.1, which is newer than the one that most Pythons bring.
$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("forerun needs Python 3.11 or newer: set PYTHON")'
	@echo "Installing forerun and its development tools into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet 'pip>=25.1'
	@$(BIN)/python -m pip install --quiet --editable '.[all]' --group dev
	@touch $@
