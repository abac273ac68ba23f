# Sourced by the scripts beside it: enters the checkout, and gives a scratch folder and real data.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

unset PYTHONPATH
# Kernels compile afresh, as they do for a new user.
export NUMBA_CACHE_DIR=$scratch/kernels PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# Tests and tutorials that need real data are skipped without it.
if [[ -d ../shared/data ]]; then
    data=$(cd ../shared/data && pwd)
    export SC_UMAPX_TEST_DATA=${SC_UMAPX_TEST_DATA:-$data} SC_UMAPX_DATA=${SC_UMAPX_DATA:-$data/downloads}
fi

# new_environment NAME PYTHON
new_environment() {
    "$2" -m venv "$scratch/$1"
    source "$scratch/$1/bin/activate"
    python --version
}
