PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-local test-servers lint setup

demo: $(READY)
	@$(BIN)/python examples/flights/prepare.py
	@$(BIN)/python examples/flights/demo.py

test: test-local test-servers

test-local: $(READY)
	$(BIN)/pytest -n 2 -rfEs -m "not slow and not server"

# Without PostgreSQL or Java, the tests that need it are skipped and say so. In CI they fail.
test-servers: $(READY)
	-@tests/install-servers
	$(BIN)/pytest -n 2 -rfEs -m "not slow and server"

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
