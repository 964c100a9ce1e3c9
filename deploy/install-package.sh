#!/usr/bin/env bash
# Usage: install-package.sh PREFIX [EXTRAS]
# Installs or upgrades gatewayd in the virtual environment PREFIX, such as /opt/gatewayd, with the
# pinned libraries and the comma-separated EXTRAS. A failure leaves the installation as it was.
# A Python that uv downloads goes in PREFIX-tools; the replaced installation in PREFIX.previous.
set -euo pipefail
[[ $# -gt 0 ]] || { sed -n '2,5s/^# //p' "$0" >&2; exit 2; }
prefix=$(realpath -m "$1") extras=${2:+[$2]}
checkout=$(realpath "$(dirname "$(realpath "$0")")/..")
umask 022 # a service runs as its own user, who must be able to read the installation

for directory in "$prefix" "$prefix.previous"; do
  if [[ -e $directory && ! -f $directory/pyvenv.cfg ]]; then
    echo "$directory exists and is not a virtual environment: move it, or choose another PREFIX" >&2
    exit 1
  fi
done
mkdir -p "$prefix-tools"
work_directory=$(mktemp -d "$prefix-tools/build.XXXXXX")
trap 'rm -rf "$work_directory"' EXIT
staged=$work_directory/venv

# The units set ProtectHome=yes, which hides uv's default directory and any Python under a home.
export UV_PYTHON_INSTALL_DIR=$prefix-tools/python
uv=$("$checkout/deploy/find-uv.sh" "$prefix-tools/uv")
PATH=/usr/local/bin:/usr/bin:/bin "$checkout/deploy/create-venv.sh" "$uv" "$staged" --relocatable
if [[ $(realpath "$staged/bin/python") =~ ^/(home|root)/ ]]; then
  "$checkout/deploy/create-venv.sh" "$uv" "$staged" --relocatable --clear --managed-python
fi

# Earlier extras, and packages that the owner added (such as an adapter's driver), carry over.
kept_packages=()
for metadata in "$prefix"/lib/python*/site-packages/*.dist-info; do
  name=$(basename "$metadata" | cut -d- -f1 | tr _ -)
  [[ ! $name =~ ^(gatewayd|pip|setuptools|\*.*)$ ]] || continue
  if [[ -e $metadata/REQUESTED ]] || grep -qi "^$name==" "$checkout/constraints.txt"; then
    kept_packages+=("$name")
  fi
done

# A build in the checkout would leave root's files there, and include stale ones from earlier builds.
mkdir "$work_directory/source"
cp -rL "$checkout"/{gatewayd,pyproject.toml,setup.py,README.md} "$work_directory/source"
cd "$work_directory/source"
# A service cannot write bytecode, and without it takes three times as long to start.
install=("$uv" pip install --quiet --python "$staged" --compile-bytecode --link-mode copy
  --constraints "$checkout/constraints.txt" --build-constraints "$checkout/constraints.txt")
echo "Installing and compiling gatewayd; this takes some minutes."
"${install[@]}" "gatewayd$extras @ ." "${kept_packages[@]}"
"$staged/bin/gatewayd" --version

if [[ -e $prefix ]]; then
  rm -rf "$prefix.previous"
  mv "$prefix" "$prefix.previous"
fi
mv "$staged" "$prefix"
