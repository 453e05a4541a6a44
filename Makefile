# Most targets set up .venv first. `make test EXTRAS=dev,torch` adds the tests that need PyTorch.
PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)

# Libraries are byte-compiled as they are first used, which is much quicker than all at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint gpu-check

install: $(INSTALLED)

$(INSTALLED): setup.cfg requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --editable '.[$(EXTRAS)]' $(PINS)
	touch $@

demo: $(INSTALLED)
	$(BIN)/bpg demo --out demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# It installs nothing, since a GPU machine may have no network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.benchmark.device_check

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
