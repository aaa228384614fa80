PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

MAKEFLAGS += --jobs=2

.PHONY: demo test test-all test-defaults lint docs

demo: $(VENV)/installed
	$(BIN)/sklearn-cl demo

test: lint docs test-all

test-all: $(VENV)/installed
	$(PYTEST)

# The default models, their files and their commands: a shorter run for a second Python version.
test-defaults: $(VENV)/installed
	$(PYTEST) tests/test_common.py -k "ECBRS or BufferedForest or SemiSupervised"
	$(PYTEST) tests/test_first_uses.py tests/test_pipeline.py tests/utils tests/monitor \
		tests/persistence/test_released_formats.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	rm -rf docs/generated
	$(BIN)/sphinx-build -q -E -W --keep-going docs docs/_build

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt --editable ".[test]"
	touch $@
