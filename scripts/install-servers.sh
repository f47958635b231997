#!/usr/bin/env bash
# Installs Postgres and Redis for the tests, unless they are there. The tests start copies of their own.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=$(.venv/bin/python -m tests.support.daemons)
[[ -n $missing ]] || exit 0
read -ra packages <<<"$missing"

apt_install() {
  "$@" apt-get update -qq
  "$@" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
}

if command -v apt-get >/dev/null && [[ $EUID == 0 ]]; then
  apt_install
elif command -v micromamba >/dev/null; then
  micromamba create -y -q -p "$PWD/.venv/servers" -c conda-forge "${packages[@]}"
elif command -v brew >/dev/null; then
  brew install "${packages[@]/redis-server/redis}"
elif command -v apt-get >/dev/null; then
  apt_install sudo
else
  echo "The tests need these on the PATH: $missing" >&2
  exit 1
fi
