PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint site

demo: .venv/demo-installed
	$(BIN)/vislab demo

# A third worker keeps two cores busy while a test waits. Bytecode spares each subprocess its compiling.
test: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 3 --dist loadfile --durations 15

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Open site/index.html. It needs no server and no network.
site: .venv/site-installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

.venv/site-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[docs]"
	touch $@ .venv/demo-installed

.venv/demo-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@ .venv/demo-installed
