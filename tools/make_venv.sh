#!/bin/sh
# Builds .venv on one release of Python: an installed one if there is one, or else one that conda or uv fetches.
set -eu
version=$1 python=$2 conda=$3

rm -rf .venv
if [ "$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" = "$version" ] &&
  "$python" -m venv .venv; then
  exit
fi
rm -rf .venv
if [ -n "$conda" ]; then
  exec "$conda" create --yes --quiet --prefix "$PWD/.venv" --override-channels --channel conda-forge "python=$version" pip
fi
uv=$(command -v uv) || {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  # Run elsewhere, since here pyenv's python3 would ask for the release that is missing.
  (cd "$scratch" && python3 -m venv . && bin/python -m pip install --quiet uv)
  uv=$scratch/bin/uv
}
"$uv" venv --quiet --seed --python "$version" .venv
