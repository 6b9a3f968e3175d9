PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# Tests start hundreds of Python processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# A file's tests share a gateway, so they stay on one worker. Files keep their order, since xdist
# would run those with few tests last, and some of those take longest.
PYTEST := $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder
SLOW := tests/conformance tests/console/test_browser.py tests/packaging tests/replicas \
	tests/policy/test_recipes.py tests/primordials/test_scripts.py tests/npx tests/oauth \
	tests/telemetry tests/admin/test_openapi.py tests/trackers/test_concurrency.py

.PHONY: demo test test-slow test-all test-postgres bench faults lint lock sqlite-server

demo: $(READY)
	@$(BIN)/cedargate demo

test: $(READY)
	$(PYTEST) $(addprefix --ignore=,$(SLOW)) $(ARGS)

test-slow: $(READY)
	$(PYTEST) $(SLOW) $(ARGS)

test-all: test test-slow

test-postgres: $(READY)
	TEST_DATABASE=postgres $(PYTEST) \
		tests/store tests/audit tests/reporting tests/end_to_end tests/released \
		tests/backups/test_earlier_formats.py tests/trackers/test_gate.py \
		tests/trackers/test_upkeep.py $(ARGS)

bench: $(READY)
	@$(BIN)/python -m tests.benchmarks $(ARGS)

faults: $(READY)
	@$(BIN)/python -m tests.faults $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(SEED),--seed $(SEED)) \
		$(if $(FIRST),--first $(FIRST))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For the tests of a recipe. It needs an older MCP SDK, so it has an environment of its own.
sqlite-server: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .tools/sqlite
	$(BIN)/uv pip install --quiet --python .tools/sqlite --compile-bytecode \
		mcp-server-sqlite==2025.4.25 mcp==1.30.0

# Keeps the versions that are locked, unless ARGS=--upgrade.
lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock $(ARGS)

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv

$(READY): requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirements requirements.lock --editable .
	@touch $@
