# Most targets set up .venv first. `make test EXTRAS=dev,torch` adds the tests that need PyTorch.
PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)

# Libraries are byte-compiled as they are first used, which is much quicker than all at install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-oldest lint gpu-check

install: $(INSTALLED)

$(INSTALLED): setup.cfg requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --editable '.[$(EXTRAS)]' $(PINS)
	touch $@

demo: $(INSTALLED)
	$(BIN)/bpg demo --out demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests, or those in TESTS, against each requirement's lower bound. It needs uv.
test-oldest:
	uv venv --clear --python 3.11 .venv-oldest
	uv pip install --python .venv-oldest --resolution lowest-direct --only-binary :all: -r requirements.txt
	uv pip install --python .venv-oldest -r requirements.txt pandas pytest
	.venv-oldest/bin/python -m pytest $(TESTS)

# It installs nothing, since a GPU machine may have no network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.benchmark.device_check

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
