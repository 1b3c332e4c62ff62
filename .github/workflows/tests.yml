name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        python: ["3.11", "3.14"]
        include:
          - {system: ubuntu-24.04, python: "3.12"}
          - {system: ubuntu-24.04, python: "3.13"}
          - {system: ubuntu-24.04, python: "3.15"}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install OpenMP, which LightGBM's wheel needs
        if: runner.os == 'macOS'
        run: brew install libomp
      - name: Test
        if: runner.os != 'Windows'
        run: python3 -m venv .venv && .venv/bin/pip install -q -e ".[test]" && .venv/bin/python -m pytest -q -n 2
      - name: Test on Windows
        if: runner.os == 'Windows'
        shell: cmd
        run: python -m venv .venv && .venv\Scripts\pip install -q -e ".[test]" && .venv\Scripts\python -m pytest -q -n 2
