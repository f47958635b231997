#!/usr/bin/env bash
# Installs Postgres, Redis and Chromium for the tests, unless they are there. The tests start copies of their own.
set -euo pipefail
cd "$(dirname "$0")/.."
shopt -s nullglob

# Debian and Homebrew keep Postgres's server programs off the PATH. tests/support/daemons.py looks here too.
for folder in .venv/servers/bin /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local}/opt/postgresql*/bin; do
  PATH+=":$folder"
done
has() { command -v "$1" >/dev/null; }

servers=()
has initdb || servers+=(postgresql)
has redis-server || servers+=(redis-server)
# Elsewhere, `make test` has Playwright fetch a Chromium of its own. Ubuntu's is a snap, which it cannot drive.
browser=()
has chromium || has google-chrome || [[ ! -f /etc/debian_version ]] || grep -qi ubuntu /etc/os-release || browser=(chromium)

apt_install() {
  "$@" apt-get update -qq
  "$@" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${servers[@]}" "${browser[@]}" >/dev/null
}

if ((${#servers[@]} + ${#browser[@]} == 0)); then
  exit 0
elif has apt-get && [[ $EUID == 0 ]]; then
  apt_install
elif ((${#servers[@]} == 0)); then
  exit 0
elif has micromamba; then
  micromamba create -y -q -p "$PWD/.venv/servers" -c conda-forge "${servers[@]}"
elif has brew; then
  brew install "${servers[@]/redis-server/redis}"
elif has apt-get; then
  apt_install sudo
else
  echo "The tests need these on the PATH: ${servers[*]}" >&2
  exit 1
fi
