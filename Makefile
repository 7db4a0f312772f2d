# Each target sets up what it needs in .venv/ and .drivers/. See docs/testing.md.
PYTHON ?= python3
BIN := .venv/bin
JOBS ?= auto
# Tests start many processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

# Judging WGSL needs a browser, which pip cannot install: ask for it with CHROMIUM=1.
ifndef CHROMIUM
export CUBELET_TEST_VALIDATORS ?= ptxas,spirv
SELECTION := -m "not chromium"
endif

.PHONY: demo test lint bench fuzz drivers

demo: .venv/has-examples
	$(BIN)/python examples/edges.py $(ARGS)

test: drivers
	$(BIN)/pytest -q -n $(JOBS) $(SELECTION) $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mypy --config-file= --cache-dir=.mypy_cache/examples --ignore-missing-imports \
		--follow-imports=silent examples
	$(BIN)/pyright --pythonpath $(BIN)/python examples

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: drivers
	$(BIN)/python -m tests.fuzz $(ARGS)

drivers: .venv/has-dev
ifndef VK_DRIVER_FILES
ifeq ($(shell uname),Linux)
	$(BIN)/python scripts/install_drivers.py
endif
endif

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
