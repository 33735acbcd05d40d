# Each target installs what it needs into a virtual environment first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

# The large installs skip compiling, so Python must be free to cache what it does import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format bench wheel

demo: $(VENV)/.plain
	$(BIN)/falconet predict mobilenet_v2 src/falconet/samples/coffee.jpg --precision int8

# One thread a worker, since the workers already fill the cores.
test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

wheel: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

# pip reads dependency groups from release 25.1.
$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --no-compile --editable ".[all]" --group $*
	touch $@
