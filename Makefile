PYTHON ?= python3
BIN := .venv/bin
WHEEL_VENV := $(shell mktemp -u)
# uv unpacks torch's gigabytes once, and links them into each environment.
UV_INSTALL := $(BIN)/uv pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-unit test-wheel lint style install

demo: install
	$(BIN)/market-te demo $(ARGS)

# Many integration tests wait for a subprocess or a socket, so three processes fill two cores.
test: .venv/dev-installed
	$(PYTEST) --numprocesses 3 $(ARGS)

test-unit: .venv/dev-installed
	$(PYTEST) --numprocesses 2 tests/unit $(ARGS)

# Install SOURCE, or else a fresh wheel, outside the checkout, and run `demo` and `init` from it.
test-wheel: .venv/dev-installed
	$(BIN)/uv venv --quiet --python $(BIN)/python "$(WHEEL_VENV)"
	$(BIN)/uv build --quiet --python $(BIN)/python --out-dir "$(WHEEL_VENV)/dist"
	$(UV_INSTALL) --python "$(WHEEL_VENV)" $(or $(SOURCE),"$(WHEEL_VENV)"/dist/*.whl)
	trap 'rm -rf "$(WHEEL_VENV)"' EXIT; MARKET_TE_PROGRAM="$(WHEEL_VENV)/bin/market-te" \
		$(BIN)/pytest tests/e2e -k 'test_demo_ or test_init_'

lint: style
	$(BIN)/mypy

style: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

install: .venv/installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV_INSTALL) --python .venv --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV_INSTALL) --python .venv --editable '.[dev]'
	touch $@ .venv/installed
