PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# Tests start hundreds of Python processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# A file's tests share a gateway, so they stay on one worker. Files keep their order, since xdist
# would run those with few tests last, and some of those take longest.
PYTEST := $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder
SLOW := tests/children/test_gateway.py tests/confinement tests/conformance \
	$(wildcard tests/console/test_browser*.py) tests/packaging tests/replicas tests/rows \
	tests/policy/test_recipes.py tests/primordials/test_scripts.py tests/npx tests/oauth \
	tests/telemetry tests/admin/test_openapi.py tests/trackers/test_concurrency.py \
	tests/upstream tests/registry/test_odd_definitions.py tests/registry/test_review.py \
	tests/sandboxes/test_leases.py tests/store/test_full_disk.py \
	tests/reporting/test_clock_jumps.py tests/faults tests/identity/test_clients.py \
	tests/on_call/test_webhooks.py tests/suggestions/test_real_servers.py \
	tests/workbench/test_proofs.py tests/manual
# Other people's programs run in a network namespace that has only loopback.
OFFLINE := $(BIN)/python -m tests.offline
SERVER_SETS := current sdk-1.12
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: demo test test-slow test-agents test-servers test-all test-postgres bench faults lint lock \
	codemirror agents servers sqlite-server

demo: $(READY)
	@$(BIN)/cedargate demo

test: $(READY)
	$(PYTEST) $(addprefix --ignore=,$(SLOW) tests/agents tests/real_servers) $(ARGS)

test-slow: $(READY)
	$(PYTEST) $(SLOW) $(ARGS)

test-agents: $(READY)
	$(OFFLINE) $(PYTEST) --dist load tests/agents $(ARGS)

test-servers: $(READY)
	$(OFFLINE) $(PYTEST) tests/real_servers $(ARGS)

test-all: test test-slow test-agents test-servers

test-postgres: $(READY)
	TEST_DATABASE=postgres $(PYTEST) \
		tests/store tests/audit tests/reporting tests/end_to_end tests/released \
		tests/backups/test_earlier_formats.py tests/trackers/test_gate.py \
		tests/trackers/test_upkeep.py tests/rows tests/on_call tests/history $(ARGS)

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

# Rebuilds the editor's library, which is checked in so that installing needs no Node.
codemirror:
	cd vendor/codemirror && npm ci --no-audit --no-fund && node build.js

agents:
	cd tests/agents && npm ci --no-audit --no-fund

# The real servers need several versions of the MCP SDK, so each set has its own environment.
servers: sqlite-server
	for set in $(SERVER_SETS); do \
		$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .tools/servers/$$set && \
		$(BIN)/uv pip sync --quiet --python .tools/servers/$$set --compile-bytecode \
			tests/real_servers/$$set.lock || exit; \
	done

# For the tests of a recipe. It needs an older MCP SDK, so it has an environment of its own.
sqlite-server: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .tools/sqlite
	$(BIN)/uv pip install --quiet --python .tools/sqlite --compile-bytecode \
		mcp-server-sqlite==2025.4.25 mcp==1.30.0

# Keeps the versions that are locked, unless ARGS=--upgrade.
lock: $(BIN)/uv
	$(COMPILE) pyproject.toml --all-extras --output-file requirements.lock $(ARGS)
	for set in $(addprefix tests/real_servers/,$(SERVER_SETS)); do \
		$(COMPILE) $$set.in --output-file $$set.lock $(ARGS) || exit; \
	done

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv

$(READY): requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirements requirements.lock --editable .
	@touch $@
