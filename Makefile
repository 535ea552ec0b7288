# `make help` lists the targets. docs/development.md has the details.

BIN := .venv/bin
BUILD_PACKAGES := g++ cmake ninja-build ccache pkg-config libcli11-dev libdlpack-dev libdnnl-dev libfmt-dev \
                  libgtest-dev libxxhash-dev libzip-dev nlohmann-json3-dev
LINT_PACKAGES := clang-format-19 clang-tidy-19
CXX_FILES = $(shell find include src tests examples scripts -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cuh')
JOBS ?= $(shell nproc)
# A worker that tests BERT holds it in several precisions, about 3 GiB.
TEST_JOBS ?= 2
# The name that CMake picks by itself. pip would say g++, which ccache takes for another compiler.
PIP_BUILD := CXX=c++ CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS)
PACKED_MODELS := $(if $(MINILM),build/minilm)

.PHONY: build demo test conformance fuzz fuzz-readers models test-aarch64 wheel test-install test-floor test-newest \
        lint format memcheck gpu-pack help

build: .venv/.installed build/build.ninja  ## Build everything, and leave the package and its command in .venv
	@cmake --build build --parallel $(JOBS)
	@ln -sfr build/lib/_native.*.so python/castiron/
	@ln -sfr build/bin/castiron $(BIN)/

demo: build  ## Compile a sentence encoder, rank some sentences, and compare with PyTorch
	@$(BIN)/python examples/python/rank_sentences.py

test: lint  ## Run the linters, the type checker and the tests
	build/bin/castiron_tests --gtest_brief=1
	$(BIN)/pytest --quiet --numprocesses $(TEST_JOBS)

conformance: build  ## Run PyTorch's OpInfo samples of every operator, and write the table of them
	PYTHONPATH=tests $(BIN)/python -m conformance --jobs $(JOBS) --table docs/supported-operators.md

models: build  ## Hold whole models, and a survey of small ones, to the accuracy contract
	$(BIN)/pytest --quiet tests/full_models.py tests/model_survey.py

fuzz: build  ## Compare 5,000 random programs with eager; FUZZ takes options
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ)

fuzz-readers: build  ## Fuzz each file reader for ten minutes, under ASan and UBSan; FUZZ takes options
	PYTHONPATH=tests $(BIN)/python -m readers $(FUZZ)

test-aarch64: build  ## Cross-build for aarch64, and run the C++ tests and a model under qemu
	scripts/test_aarch64.sh $(JOBS)

wheel: .venv/.installed  ## Write a wheel, with the system's libraries bundled, to dist/
	@scripts/install_system_packages.sh $(BUILD_PACKAGES)
	rm -f dist/castiron-*.whl
	$(PIP_BUILD) $(BIN)/python -m pip wheel --no-deps --no-build-isolation --wheel-dir dist .

test-install: wheel  ## Install that wheel, and then the last commit by its git URL, in new environments
	$(PIP_BUILD) PYTHONPATH=tests $(BIN)/python -m installation install $(CURDIR)/dist/castiron-*.whl
	$(PIP_BUILD) PYTHONPATH=tests $(BIN)/python -m installation install git+file://$(CURDIR)

test-floor: build  ## Build and test with every dependency at its lower bound; FLOOR takes options
	@scripts/install_system_packages.sh g++-11
	$(PIP_BUILD) PYTHONPATH=tests $(BIN)/python -m installation floor $(FLOOR)

test-newest: build  ## The same with the newest release of each Python package; NEWEST takes options
	$(PIP_BUILD) PYTHONPATH=tests $(BIN)/python -m installation newest $(NEWEST)

memcheck: build  ## Run the GPU kernels' tests under compute-sanitizer, which has to be on the PATH
	PATH=$(abspath $(BIN)):$$PATH tests/memcheck.sh

lint: build  ## Run only the linters and the type checker
	@scripts/install_system_packages.sh $(LINT_PACKAGES)
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py

format: .venv/.installed  ## Format the C++ and the Python
	@scripts/install_system_packages.sh $(LINT_PACKAGES)
	@clang-format-19 -i $(CXX_FILES)
	@$(BIN)/ruff check --quiet --fix-only --select I
	@$(BIN)/ruff format --quiet

gpu-pack: build $(PACKED_MODELS)  ## Write dist/gpu for a GPU host; MINILM=1 adds that model's weights
	@scripts/install_system_packages.sh patchelf
	@scripts/gpu_pack.sh $(PACKED_MODELS)

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

.venv/.installed: pyproject.toml
	scripts/make_venv.sh
	@touch $@

build/build.ninja: | .venv/.installed
	@scripts/install_system_packages.sh $(BUILD_PACKAGES)
	cmake -S . -B build -G Ninja -DCASTIRON_TESTS=ON -DPython_EXECUTABLE=$(abspath $(BIN)/python)

build/minilm: | .venv/.installed
	$(BIN)/python scripts/save_minilm.py $@.partial
	@mv $@.partial $@
