#!/bin/sh
# Makes .venv with the builds of torch, CuPy and NVRTC that suit this machine's driver.
set -eu

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    echo "kerneltui needs Python 3.11 or newer. Name one: make PYTHON=python3.12" >&2
    exit 2
fi
if [ ! -x .venv/bin/pip ] && ! "$python" -m venv .venv; then
    echo "Cannot create .venv. Install Python's venv module, or make .venv with virtualenv." >&2
    exit 2
fi
install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }
has_torch() { .venv/bin/python -c 'import torch' 2>/dev/null; }

driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | head -n 1)
case $driver in
[0-9]*) ;;
*) driver= ;;
esac

newest=13
if [ -z "$driver" ]; then
    # Only a first choice: any torch from 2.9 on will do.
    has_torch || install 'torch==2.13.0' || install 'torch>=2.9'
elif [ "${driver%%.*}" -ge 580 ]; then
    has_torch || install 'torch>=2.9'
else
    newest=12
    if [ -n "${TORCH_INDEX_URL:-}" ]; then
        has_torch || install 'torch>=2.9' --index-url "$TORCH_INDEX_URL"
    else
        has_torch || install 'torch>=2.9,<2.11' # the default build is for CUDA 13 from 2.11 on
    fi
fi
# CuPy and NVRTC share libraries with torch, so they follow its build. A CPU build has none.
cuda=$(.venv/bin/python -W ignore -c 'import torch; print((torch.version.cuda or "").split(".")[0])')
echo "Driver ${driver:-none}: installing for CUDA ${cuda:-$newest}."
install --editable ".[cu${cuda:-$newest},ray,dev]"
