#!/usr/bin/env bash
# Usage: find-uv.sh DIRECTORY
# Prints the path of uv. If PATH has none, installs the pinned release in DIRECTORY with any Python.
set -euo pipefail
directory=$(realpath -m "$1")
constraints=$(dirname "$(realpath "$0")")/../constraints.txt

command -v uv && exit
cd / # outside the checkout, where pyenv would insist on the version in .python-version
for python in python3 python3.14; do
  [[ ! -x $directory/bin/uv ]] || break
  if "$python" -m venv "$directory"; then
    "$directory/bin/pip" install --only-binary :all: --constraint "$constraints" uv || true
  fi &>/dev/null
done
if [[ ! -x $directory/bin/uv ]]; then
  echo "cannot install uv with pip: install uv (https://docs.astral.sh/uv/), then run this again" >&2
  exit 1
fi
echo "$directory/bin/uv"
