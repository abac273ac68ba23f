#!/usr/bin/env bash
# Execute every tutorial, then build the site into $1 (docs/_build/html) with warnings as errors.
# Needs the `docs` extra. With SC_UMAPX_DATA and SC_UMAPX_TEST_DATA filled, it needs no network.
set -euo pipefail
docs=$(dirname "$0")

python "$docs/run_tutorials.py"
python -m sphinx --quiet --fresh-env --fail-on-warning --tag offline "$docs" "${1:-$docs/_build/html}"
