#!/usr/bin/env bash
# The whole of docs/tutorial.md, on a GPU, in a new folder: run.sh [FOLDER]
# The search is answered from replies/, which a model wrote from the prompts alone.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
folder=${1:-$(mktemp -d)}
mkdir -p "$folder" && cd "$folder"
cp "$here/embedder.py" "$here/swap.py" .

kerneltui() {
    printf '\n$ kerneltui %s\n' "$*"
    "$python" -m kerneltui "$@"
}

kerneltui capture embedder.py
kerneltui capture embedder.py blocks.0.attention.rotary -o norm_rotary.py
kerneltui new norm_rotary.py --session search --model mailbox --rounds 0 --branches 2 \
    --no-bank --tune-seconds 3
mkdir -p search/mailbox && cp "$here"/replies/*.answer.md search/mailbox/
kerneltui step search
kerneltui export search -o fast_rotary
printf '\n$ python swap.py\n'
"$python" swap.py
