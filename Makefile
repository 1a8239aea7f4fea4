# Each target sets up what it needs in .venv. Only Python 3.11 or later has to be there.

PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13 python3.14 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
# Most tests wait on a simulator, so it pays to have more workers than cores.
WORKERS ?= 4

# Tests start many processes, which should not each compile the code.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--generate-hashes --no-header --no-annotate
PYTEST = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -q -n $(WORKERS) --dist worksteal

.PHONY: run init doctor test test-slow test-matrix test-real bench soak check lock

run init doctor: .venv/.run
	@exec $(BIN)/gateway $@ $(ARGS)

test: .venv/.dev
	$(PYTEST) -m "not slow and not real_servers" $(ARGS)

# The crash tests can stall a small machine for longer than a platform waits, so they go apart.
# Status 5 means that ARGS chose no such test.
test-slow: .venv/.dev
	$(PYTEST) -m "slow and deadlines and not real_servers" $(ARGS) || [ $$? = 5 ]
	$(PYTEST) -m "slow and not deadlines and not real_servers" $(ARGS) || [ $$? = 5 ]

# Every kill point and every seed, where the two targets above take samples.
test-matrix: .venv/.dev
	$(PYTEST) --whole-matrix $(ARGS)

# Against llama-server, Ollama and the reference MCP servers. One that is not installed is skipped.
test-real: WORKERS = 0
test-real: .venv/.dev
	$(PYTEST) -m real_servers $(ARGS)

# Both take several minutes, and want a machine that is otherwise idle.
bench soak: .venv/.dev
	cd tests && PATH="$(CURDIR)/$(BIN):$$PATH" python -m $@ $(ARGS)

check: .venv/.dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps the locked versions that still fit. `make lock ARGS=--upgrade` takes the newest.
lock: $(BIN)/uv
	$(COMPILE) --all-extras -o requirements/dev.txt $(ARGS)
	$(COMPILE) --extra mcp --extra postgres -c requirements/dev.txt -o requirements/run.txt

$(BIN)/pip:
	@$(or $(PYTHON),$(error Python 3.11 or later is needed; name it with PYTHON=...)) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	@$(INSTALL) uv

.venv/.run: requirements/run.txt pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv. The first time, this takes about a minute."
	@$(INSTALL) --require-hashes -r requirements/run.txt
	@$(INSTALL) --editable .
	@touch $@

.venv/.dev: requirements/dev.txt .venv/.run
	@echo "Installing the development tools..."
	@$(INSTALL) --require-hashes -r requirements/dev.txt
	@touch $@
