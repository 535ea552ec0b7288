#!/bin/sh
# Becomes dist/gpu/run. Runs a command inside the pack, with the host's own python3, PyTorch and CUDA wheels:
#   dist/gpu/run python3 -m pytest -n 8
set -eu

cd "$(dirname "$0")"
nvidia=$(python3 -c 'import nvidia.cu13; print(nvidia.cu13.__path__[0])')

export CASTIRON_GPU_PACK="$PWD"
export PATH="$PWD/bin:$PATH"
export PYTHONPATH="$PWD/python:$PWD${PYTHONPATH:+:$PYTHONPATH}"
export LD_LIBRARY_PATH="$nvidia/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export HF_HUB_OFFLINE="${HF_HUB_OFFLINE:-1}"
export PYTHONUNBUFFERED=1
exec "$@"
