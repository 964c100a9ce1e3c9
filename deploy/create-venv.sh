#!/usr/bin/env bash
# Usage: create-venv.sh UV DIRECTORY [OPTION...]
# Creates a virtual environment with the Python of .python-version: an installed one, or else one
# that uv downloads. The options go to `uv venv`.
set -euo pipefail
uv=$1 directory=$2
version=$(<"$(dirname "$(realpath "$0")")/../.python-version")

if ! output=$("$uv" venv --quiet --no-project --python "$version" "${@:3}" "$directory" 2>&1); then
  cause=$(grep -m1 '^error' <<<"$output" || true)
  echo "install Python $version, which uv could neither find nor download (${cause#error: })" >&2
  exit 1
fi
