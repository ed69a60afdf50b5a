#!/bin/sh
# Builds the committed tree as a wheel, from its git URL, and uses it in a new environment.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset OPENAI_API_KEY GOOGLE_API_KEY GEMINI_API_KEY ANTHROPIC_API_KEY PYTHONPATH
export KERNELTUI_CACHE_DIR="$work/cache" KERNELTUI_DATA_DIR="$work/data" KERNELTUI_CONFIG_DIR="$work/config"

expect() {
    words=$1
    shift
    "$@" >output 2>&1 && grep -q -- "$words" output && return
    cat output >&2
    echo "The installed wheel fails: '$*' should succeed and print '$words'." >&2
    exit 1
}

"${PYTHON:-python3}" -m venv env
pip() { env/bin/python -m pip --quiet --disable-pip-version-check "$@"; }
pip wheel --no-deps "git+file://$checkout"
wheel=$(echo kerneltui-*.whl)

env/bin/python -m zipfile --list "$wheel" >listed
git -C "$checkout" ls-tree -r --name-only HEAD kerneltui kernels sessions/examples |
    sed 's#^kernels/#kerneltui/bundled/&#; s#^sessions/#kerneltui/bundled/#' |
    while read -r file; do
        grep -qF "$file " listed || { echo "The wheel lacks $file." >&2 && exit 1; }
    done

# The same torch as in .venv, so that pip has it at hand.
torch=$("$checkout/.venv/bin/python" -c 'from importlib.metadata import version; print(version("torch"))')
extra=cu13
"$checkout/.venv/bin/python" -m pip --quiet show cupy-cuda12x 2>/dev/null && extra=cu12
pip install --no-compile "$wheel[$extra]" "torch==${torch%%+*}"

expect "^kerneltui [0-9]" env/bin/kerneltui --version
expect "conv2d-mailbox" env/bin/kerneltui ls
expect " ok " env/bin/kerneltui run softmax --headless --device cpu --rounds 1
env/bin/kerneltui new softmax --model mailbox --no-bank --device cpu --session asked >/dev/null
expect "answer.md" env/bin/kerneltui step asked
expect "" env/bin/kerneltui export conv2d-mailbox -o fast_conv
expect "" env/bin/kerneltui report conv2d-mailbox -o report.html
expect "describe" env _KERNELTUI_COMPLETE=complete_bash COMP_WORDS="kerneltui de" COMP_CWORD=1 env/bin/kerneltui
echo "The wheel works."
