PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# More than there are cores, since the end-to-end tests spend much of their time waiting.
WORKERS ?= 6

# Without cached bytecode, each of the tests' Python processes compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast simulate lint tools bench test-current-engine lock

demo: tools
	@$(BIN)/slackwater demo

test: lint tools
	$(BIN)/pytest -n $(WORKERS)

test-fast: lint
	$(BIN)/pytest -n auto -m "not e2e"

# `make simulate SEEDS=0:500` runs fewer.
SEEDS ?= 0:10000
simulate: $(INSTALLED)
	$(BIN)/python -m tests.simulation lending --seeds $(SEEDS)
	$(BIN)/python -m tests.simulation applications --seeds $(SEEDS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: $(INSTALLED)
	@$(BIN)/python -m slackwater.toolchain > /dev/null

# `make bench ONLY="start_up snapshot_plan"` runs just those.
bench: tools
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-build-isolation --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

# Needs Go. A pulumi on PATH is used in place of the pinned one.
test-current-engine: tools
	engine="$$($(BIN)/python -m slackwater.toolchain --current-engine)" && PATH="$$engine:$$PATH" $(BIN)/pytest -n $(WORKERS) -m e2e

# Needs uv.
UV ?= uv
lock:
	$(UV) pip compile pyproject.toml --extra dev --universal --python-version 3.11 --generate-hashes --no-header \
		--quiet -o requirements.lock

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --require-hashes -r requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
