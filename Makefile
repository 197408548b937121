BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	PYTHONWARNINGS=ignore::FutureWarning $(BIN)/spktrain experiment=demo run.id=demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/.installed

$(BIN)/pip:
	python="$$(sh scripts/find_python.sh)" && "$$python" -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes."
	@$(BIN)/pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.installed
