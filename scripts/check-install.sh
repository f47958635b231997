#!/usr/bin/env bash
# Installs the last commit as a user would, from a wheel and from a git URL, each into a new environment.
# Each must then run the migrations, the whole demo and the dashboard, outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
cd "$work"

check() {
  "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/pip" install --quiet --constraint "$root/constraints.txt" "$2"
  export TEXTUAL_BAYES_HOME=$work/$1/home
  "$1/bin/textual-bayes" migrate
  "$1/bin/textual-bayes" demo
  "$1/bin/textual-bayes" serve --port 0 &
  server=$!
  until [[ -s $TEXTUAL_BAYES_HOME/server.json ]]; do kill -0 "$server"; sleep 1; done
  url=$(grep -o 'http://[0-9.:]*' "$TEXTUAL_BAYES_HOME/server.json")
  for path in / /ui/jobs/demo /ui/jobs/demo/traces/length.svg /ui/operations /ui/static/dashboard.js /docs; do
    curl --fail --silent --show-error --noproxy '*' --output /dev/null "$url$path"
  done
  kill "$server" && wait "$server"
  server=
  rm -rf "$1"
  echo "The install from $1 works."
}

git clone --quiet "$root" source
"${PYTHON:-python3}" -m pip wheel --quiet --no-deps ./source

# Without the extra, nothing holds back the libraries that the embedding needs.
"${PYTHON:-python3}" -m venv hosted
hosted/bin/pip install --quiet ./*.whl
hosted/bin/python -c 'from textual_bayes.models.embedding import Encoder; Encoder("Xenova/all-MiniLM-L6-v2")(["Hi"])'
echo "The install for hosted models works."

check wheel "$(echo ./*.whl)[local]"
check git "textual-bayes[local] @ git+file://localhost$root"  # Older pips want a host.
