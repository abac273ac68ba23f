name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11" }
          - { os: ubuntu-latest, python: "3.13" }
          - { os: macos-latest, python: "3.13" }
          - { os: windows-latest, python: "3.13" }
    runs-on: ${{ matrix.os }}
    # The package has been run on Linux only, so the others inform and do not block.
    continue-on-error: ${{ matrix.os != 'ubuntu-latest' }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}", cache: pip }
      - run: pip install ".[test]"
      - run: pytest

  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12", cache: pip }
      - run: pip install -e ".[test,lint]"
      - run: ruff format --check . && ruff check . && mypy && lint-imports

  docs:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      SC_UMAPX_DATA: ${{ github.workspace }}/data/downloads
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12", cache: pip }
      - uses: actions/cache@v4
        with:
          path: data/downloads
          key: data-${{ hashFiles('sc_umapx/datasets/registry.txt') }}
      - run: pip install ".[docs]"
      - run: docs/build.sh
      - uses: actions/upload-artifact@v4
        with: { name: site, path: docs/_build/html }
