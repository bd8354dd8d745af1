name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: make lint test

  # The main job on real converters, and all that needs none. The other tests use Linux's tools.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: python -m pip install --constraint requirements-dev.txt --editable ".[dev]"
      - run: bisect-model targets --check --target onnxruntime
      - run: bisect-model targets --check --target ncnn
      - run: python -m pytest -q tests/targets/test_platforms.py tests/test_stored.py tests/compare tests/rewrite/test_rules.py
