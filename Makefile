PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-heavy lint install

demo: install
	$(BIN)/python examples/make_models.py
	@# Exit code 1 is the verdict that this example is there to show.
	$(BIN)/bisect-model examples/classifier.onnx --target tflite || [ $$? -eq 1 ]

test: install
	$(BIN)/pytest -n 2 -q -m 'not heavy'

test-heavy: install
	$(BIN)/pytest -n 2 -q -m heavy

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@
