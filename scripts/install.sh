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

if [ -z "$driver" ]; then
    echo "No NVIDIA driver: installing for the emulator."
    extra=cu13
    # Only a first choice: any torch from 2.11 on will do, and the last step finds one.
    has_torch || install 'torch==2.13.0' || true
elif [ "${driver%%.*}" -ge 580 ]; then
    echo "Driver $driver: installing for CUDA 13."
    extra=cu13
else
    echo "Driver $driver: installing for CUDA 12."
    extra=cu12
    if ! has_torch; then
        if [ -z "${TORCH_INDEX_URL:-}" ]; then
            echo "torch's default build needs driver 580. Set TORCH_INDEX_URL to the index of" \
                "its CUDA 12 builds, which PyTorch's install page gives, and run make again." >&2
            exit 2
        fi
        install torch --index-url "$TORCH_INDEX_URL"
    fi
fi
install --editable ".[$extra,ray,dev]"
