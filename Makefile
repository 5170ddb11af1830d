# Needs only Python 3.11+ and make. Every tool is installed inside this folder.
PYTHON ?= python3
UV := $(CURDIR)/.tools/uv/bin/uv
BIN := .venv/bin
COMPILE := $(UV) pip compile --quiet --universal --generate-hashes --no-header --no-annotate

export UV_PYTHON_DOWNLOADS := never

.PHONY: setup demo test lint schema bench lock clean

setup: .venv/.ready

demo: setup
	$(BIN)/redriver demo

test: setup
	$(BIN)/pytest -q -n auto --maxprocesses 4 --ignore tests/deploy

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: setup
	$(BIN)/redriver config schema > redriver.schema.json

lock: $(UV)
	$(COMPILE) --python-version 3.11 pyproject.toml --extra local --group dev -o requirements/dev.txt
	$(COMPILE) --python-version 3.13 --group layer -c requirements/dev.txt -o layers/shared/requirements.txt

clean:
	rm -rf .venv .tools .aws-sam dist

# uv is the only package that pip installs. Debian ships venv without pip, and pip without venv.
$(UV): requirements/uv.txt
	rm -rf .tools/uv
	if $(PYTHON) -m venv .tools/uv >/dev/null 2>&1; then \
		.tools/uv/bin/python -m pip install --quiet --require-hashes -r $<; \
	else \
		rm -rf .tools/uv && $(PYTHON) -m pip install --quiet --require-hashes --target .tools/uv -r $<; \
	fi
	touch $@

.venv/.ready: $(UV) requirements/dev.txt pyproject.toml
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --require-hashes -r requirements/dev.txt
	$(UV) pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
	touch $@
