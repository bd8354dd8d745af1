PYTHON ?= python3
BIN := .venv/bin
UV := UV_SYSTEM_CERTS=1 $(BIN)/uv
PYTEST := $(BIN)/pytest -n 2 -q
FAST := tests/compare tests/inputs tests/search/test_search_properties.py tests/rewrite/test_rules.py tests/test_layout.py \
	tests/evaluate/test_evaluate_data.py tests/evaluate/test_evaluate_reading.py \
	tests/search/test_evidence.py tests/search/test_operator_edges.py \
	tests/search/test_checks_properties.py tests/targets/test_dumps.py tests/targets/test_scripts.py

.PHONY: demo test test-fast test-system test-heavy test-hardware try-tensorrt lint install lock

demo: install
	$(BIN)/python examples/make_models.py
	@# Exit code 1 is the verdict that this example is there to show.
	$(BIN)/bisect-model examples/classifier.onnx --target tflite || [ $$? -eq 1 ]
	$(BIN)/bisect-model convert examples/classifier.onnx --target tflite

test: install
	$(PYTEST) -m 'not (system or heavy or hardware)'

test-fast: install
	$(PYTEST) --no-converters --hypothesis-profile quick -m 'not (converter or system or heavy or hardware)' \
		-k 'not (test_search_properties and (twin or inside or converted or dumps))' $(FAST)

test-system: install
	$(PYTEST) -m 'system and not (heavy or hardware)'

test-heavy: install
	$(PYTEST) -m 'heavy and not hardware'

test-hardware: install
	$(PYTEST) -m hardware

# For someone with an NVIDIA GPU. The file is what we would like to be sent.
try-tensorrt: install
	@nvidia-smi -L || { echo "This needs an NVIDIA GPU, and nvidia-smi finds none."; exit 1; }
	{ git rev-parse HEAD; nvidia-smi --query-gpu=name,compute_cap,driver_version,memory.total --format=csv; \
		$(BIN)/pytest -m hardware -v --tb=short --durations=0 tests/targets/test_tensorrt.py; } 2>&1 \
		| sed "s|$$HOME|~|g" | tee tensorrt-report.txt
	@echo "Please attach tensorrt-report.txt to an issue, whether the tests passed or not."

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

lock: $(BIN)/uv
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --extra dev \
		--output-file requirements-dev.txt $(UPGRADE) pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet --constraint requirements-dev.txt uv

.venv/installed: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements-dev.txt --editable '.[dev]'
	touch $@
