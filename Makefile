PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-oldest lint figures setup

run: setup
	$(BIN)/kerneltui run softmax $(ARGS)

# Tests start hundreds of processes, which would each compile the package where Python may not cache.
# They also wait on those, so three workers keep two cores busy.
test: setup
	$(BIN)/python -m compileall -q kerneltui
	$(BIN)/pytest $(if $(ARGS),$(ARGS),-n 3 --dist worksteal)

test-oldest:
	PYTHON=$(PYTHON) sh scripts/test_oldest.sh $(if $(ARGS),$(ARGS),-n 3 --dist worksteal)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# BENCH is one or more files of `kerneltui bench --json`.
figures: setup
	$(BIN)/python scripts/write_figures.py $(BENCH)

setup: .venv/installed

.venv/installed: pyproject.toml scripts/install.sh
	PYTHON=$(PYTHON) sh scripts/install.sh
	touch $@
