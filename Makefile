# Each target builds the virtual environment first if it has to.
PYTHON ?= python3
PYTHONS ?= python3.12 python3.13
VENV ?= .venv
PACKAGE := --editable '.[dev]'
BIN := $(VENV)/bin
READY := $(VENV)/.installed
RECENT = $(shell $(PYTHON) -c 'import sys; print("yes" * (sys.version_info >= (3, 12)))' 2>/dev/null)

.PHONY: install demo test lint docs validate floors zoo notebooks ship

install: $(READY)

$(READY): pyproject.toml
	$(if $(RECENT),,$(error iprior_pymc needs Python 3.12 or later; name one, as in make PYTHON=python3.12))
	$(PYTHON) -m venv $(VENV_FLAGS) $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode $(UV_FLAGS) $(PACKAGE)
	@touch $@

demo: $(READY)
	$(BIN)/python models/demo.py

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The site, in build/docs. FLAGS=--save first runs the examples, and rewrites their outputs.
docs: $(READY)
	$(if $(FLAGS),$(BIN)/python docs/examples.py)
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

validate: $(READY)
	$(BIN)/python -m pytest -m validation -q -s

# The tests again, on the oldest version of each dependency that pyproject.toml allows.
# pandas 3.0 cannot use the time zones of dateutil 4.
floors:
	$(MAKE) test VENV=build/floors UV_FLAGS='--resolution lowest-direct "python-dateutil<4"'

# FLAGS=--full uses every published replicate; FLAGS=NAME runs one study.
zoo: $(READY)
	$(BIN)/python models/zoo.py $(FLAGS)

# In a new environment each time. FLAGS=--save refreshes the saved outputs.
notebooks:
	$(MAKE) install VENV=build/notebooks VENV_FLAGS=--clear PACKAGE="'.[notebooks]'" --always-make
	build/notebooks/bin/python notebooks/run.py $(FLAGS)

ship: $(READY)
	UV=$(abspath $(BIN))/uv bash tests/shipping/run.sh $(PYTHONS)
