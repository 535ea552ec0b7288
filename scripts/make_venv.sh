#!/bin/sh
# Creates or updates .venv, with the development dependencies and an editable install of the Python package.
set -eu

# Prefers 3.12, the version that a GPU pack is usually run under. The bindings need Python's headers.
find_python() {
  for candidate in python3.12 "$HOME"/.pyenv/versions/3.12*/bin/python python3; do
    if "$candidate" -c '
import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 11) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))
' 2>/dev/null; then
      "$candidate" -c 'import sys; print(sys.executable)'
      return 0
    fi
  done
  return 1
}

if [ ! -x .venv/bin/python ]; then
  python=${PYTHON:-$(find_python || true)}
  if [ -z "$python" ]; then
    scripts/install_system_packages.sh python3-dev python3-venv
    python=/usr/bin/python3
  fi
  "$python" -m venv .venv
fi

if uv --version >/dev/null 2>&1; then
  install="uv pip install --quiet --python .venv/bin/python"
else
  .venv/bin/python -m pip install --quiet "pip>=25.1" # for dependency groups
  install=".venv/bin/python -m pip install"
fi
$install --group dev
# The Makefile drives CMake itself, which makes a rebuild much quicker than a reinstall.
$install --no-build-isolation --no-deps --config-settings=wheel.cmake=false --editable .
