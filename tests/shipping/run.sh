#!/usr/bin/env bash
# Install a wheel, and then the last commit by its git URL, in a new environment for each
# interpreter named, and use each install from outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

"$UV" build --quiet --out-dir "$scratch/dist" "$checkout"
for python in "$@"; do
    for source in "$scratch"/dist/*.whl "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"; do
        echo "== $python, $source"
        folder=$(mktemp -d "$scratch/XXXXXX")
        "$python" -m venv --without-pip "$folder/venv"
        "$UV" pip install --quiet --python "$folder/venv" "$source"
        cp "$checkout/tests/shipping/use.py" "$folder"
        (cd "$folder" && MPLBACKEND=Agg TQDM_DISABLE=1 venv/bin/python use.py)
    done
done
echo "Every install works."
