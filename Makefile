# `make help` lists the targets. docs/development.md has the details.

BIN := .venv/bin
BUILD_PACKAGES := g++ cmake ninja-build ccache pkg-config libcli11-dev libdlpack-dev libdnnl-dev libfmt-dev \
                  libgtest-dev libxxhash-dev libzip-dev nlohmann-json3-dev
LINT_PACKAGES := clang-format-19 clang-tidy-19
CXX_FILES = $(shell find $(wildcard include src tests examples) -name '*.h' -o -name '*.cpp' -o -name '*.cuh')
JOBS ?= $(shell nproc)

.PHONY: build format help

build: .venv/.installed build/build.ninja  ## Build everything, and leave the package and its command in .venv
	@cmake --build build --parallel $(JOBS)
	@ln -sfr build/lib/_native.*.so python/castiron/
	@ln -sfr build/bin/castiron $(BIN)/

format: .venv/.installed  ## Format the C++ and the Python
	@scripts/install_system_packages.sh $(LINT_PACKAGES)
	@clang-format-19 -i $(CXX_FILES)
	@$(BIN)/ruff check --quiet --fix-only --select I
	@$(BIN)/ruff format --quiet

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

.venv/.installed: pyproject.toml
	scripts/make_venv.sh
	@touch $@

build/build.ninja: | .venv/.installed
	@scripts/install_system_packages.sh $(BUILD_PACKAGES)
	cmake -S . -B build -G Ninja -DCASTIRON_TESTS=ON -DPython_EXECUTABLE=$(abspath $(BIN)/python)
