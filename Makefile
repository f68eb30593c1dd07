PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test bench-plugin lint format chart constraints

demo: $(INSTALLED)
	$(BIN)/gpuop demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

bench-plugin: $(INSTALLED)
	$(BIN)/python -m bench.plugin $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck .ci/run $$(find src tests -name '*.sh')

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Rewrites the chart's generated files from the models.
chart: $(INSTALLED)
	$(BIN)/python -m charts.generate

# Pins the newest versions that pyproject.toml allows.
constraints:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/pip freeze --exclude-editable | grep '==' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuop needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	command -v cc >/dev/null || $(BIN)/pip install -q ziglang
	touch $@
