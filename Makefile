# Each target builds the virtual environment first if it has to.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
RECENT = $(shell $(PYTHON) -c 'import sys; print("yes" * (sys.version_info >= (3, 12)))' 2>/dev/null)

.PHONY: install demo test lint validate floors

install: $(READY)

$(READY): pyproject.toml
	$(if $(RECENT),,$(error iprior_pymc needs Python 3.12 or later; name one, as in make PYTHON=python3.12))
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode $(UV_FLAGS) --editable '.[dev]'
	@touch $@

demo: $(READY)
	$(BIN)/python models/demo.py

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

validate: $(READY)
	$(BIN)/python -m pytest -m validation -q

# The tests again, on the oldest version of each dependency that pyproject.toml allows.
floors:
	$(MAKE) test VENV=build/floors UV_FLAGS='--resolution lowest-direct'
