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
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    # The package has been run on Linux only, so the others inform and do not block.
    continue-on-error: ${{ matrix.os != 'ubuntu-latest' }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version-file: .python-version, cache: pip }
      - run: pip install ".[test]"
      - run: pytest

  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version-file: .python-version, cache: pip }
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
        with: { python-version-file: .python-version, cache: pip }
      - uses: actions/cache@v4
        with:
          path: data/downloads
          key: data-${{ hashFiles('sc_umapx/datasets/registry.txt') }}
      - run: pip install ".[docs]"
      - run: docs/build.sh
      - uses: actions/upload-artifact@v4
        with: { name: site, path: docs/_build/html }
