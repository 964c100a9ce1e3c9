#!/usr/bin/env bash
# Installs or upgrades gatewayd on Raspberry Pi OS (64-bit) or Debian. Safe to run again.
# Takes the options of configure.sh.
set -euo pipefail
deploy_directory=$(realpath "$(dirname "$(realpath "$0")")/..")
[[ $EUID == 0 ]] || { echo "run this with sudo" >&2; exit 1; }
[[ $(getconf LONG_BIT) == 64 ]] || { echo "onnxruntime needs a 64-bit OS" >&2; exit 1; }

# python3-venv only fetches uv, so its version does not matter.
apt-get update -qq
apt-get install -y -qq python3-venv gcc libc6-dev can-utils iproute2

"$deploy_directory/install-package.sh" /opt/gatewayd
ln -sfn /opt/gatewayd/bin/gatewayd /usr/local/bin/gatewayd
"$deploy_directory/pi/configure.sh" "$@"
