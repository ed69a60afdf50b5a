#!/bin/sh
# Tests with the oldest torch and SDKs that we support, on CUDA 12. The arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

torch=2.9.0
python=.venv-oldest/bin/python
pip() { $python -m pip --quiet --disable-pip-version-check "$@"; }

[ -x $python ] || "${PYTHON:-python3}" -m venv .venv-oldest
# In a user's order: torch is there first, and must come through with all that it pins.
pip install --no-compile "torch==$torch"
sdks=$(sed -nE 's/^ *"(anthropic|google-genai|openai)>=([0-9.]+)".*/\1==\2/p' pyproject.toml)
pip install --no-compile --editable ".[cu12,ray,dev]" $sdks
$python -m pip check
found=$($python -c 'from importlib.metadata import version; print(version("torch"))')
if [ "${found%%+*}" != $torch ]; then
    echo "Installing kerneltui replaced torch $torch with $found." >&2
    exit 1
fi
$python -m pytest "$@"
