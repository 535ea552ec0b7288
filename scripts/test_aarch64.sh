#!/bin/sh
# Cross-builds the runtime, its CPU back end, the compiler and the command for aarch64. Then, under qemu, it
# runs their C++ tests, and compiles and runs a model. The argument is the number of jobs.
set -eu

build=$PWD/build/aarch64
export AARCH64_ROOT="$build/root"
scripts/install_system_packages.sh g++-aarch64-linux-gnu qemu-user

# The arm64 libraries are only unpacked, with package lists of their own, so the system's stay as they are.
if [ ! -d "$AARCH64_ROOT" ]; then
  mkdir -p "$build/apt/lists/partial" "$build/apt/archives/partial"
  touch "$build/apt/status"
  apt_get() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$build/apt" \
      -o Dir::State::status="$build/apt/status" -o Dir::Cache="$build/apt" -o Debug::NoLocking=1 "$@"
  }
  apt_get update
  apt_get install --yes --download-only --no-install-recommends \
    libcli11-dev libdlpack-dev libdnnl-dev libfmt-dev libgtest-dev libxxhash-dev libzip-dev nlohmann-json3-dev
  rm "$build"/apt/archives/libc6-dev_*.deb # The cross compiler has its own headers, and the two would be mixed.
  for package in "$build"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$AARCH64_ROOT.partial"
  done
  mv "$AARCH64_ROOT.partial" "$AARCH64_ROOT"
fi

# Optimising makes the build slower and the tests quicker.
cmake -S . -B "$build" -G Ninja --toolchain cmake/aarch64.cmake -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
  -DCMAKE_BUILD_TYPE="${BUILD_TYPE:-None}" -DCASTIRON_PYTHON=OFF -DCASTIRON_CUDA=OFF -DCASTIRON_TESTS=ON
cmake --build "$build" --parallel "$1"
qemu-aarch64 -L "$AARCH64_ROOT" "$build/bin/castiron_tests" --gtest_brief=1
.venv/bin/python -m pytest --quiet tests/on_aarch64.py
