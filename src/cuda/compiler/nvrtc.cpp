// Compiles kernels with NVRTC, which is opened on demand so that CPU users do not need it.
#include <nvrtc.h>

#include <charconv>
#include <memory>

#include "base/error.h"
#include "base/shared_library.h"
#include "codegen/embedded_files.h"
#include "cuda/compiler/cuda_generator.h"

namespace castiron::cuda {
namespace {

struct Nvrtc {
  static constexpr std::string_view kRemedy =
      "Compiling for a GPU needs NVRTC 13.0: install nvidia-cuda-nvrtc.";

  // NVRTC looks for this by name, with no run path of its own, so it has to be open already.
  SharedLibrary builtins{"libnvrtc-builtins.so.13.0", kRemedy};
  SharedLibrary library{"libnvrtc.so.13", kRemedy};
};

#define CASTIRON_NVRTC(name) nvrtc().library.function<decltype(name)>(#name)

const Nvrtc& nvrtc() {
  static const Nvrtc kNvrtc;
  return kNvrtc;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) {
    fail("NVRTC failed: {}", CASTIRON_NVRTC(nvrtcGetErrorString)(result));
  }
}

class Compilation {
 public:
  explicit Compilation(const std::string& text) {
    std::vector<const char*> paths;
    std::vector<const char*> texts;
    for (const EmbeddedFile& file : embedded_files()) {
      paths.push_back(file.path);
      texts.push_back(file.text);
    }
    check(CASTIRON_NVRTC(nvrtcCreateProgram)(&program_, text.c_str(), "kernel.cu",
                                             static_cast<int>(paths.size()), texts.data(), paths.data()));
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { destroy_(&program_); }

  nvrtcResult run(const std::vector<const char*>& options) {
    return CASTIRON_NVRTC(nvrtcCompileProgram)(program_, static_cast<int>(options.size()), options.data());
  }

  std::string log() const {
    return fetch(CASTIRON_NVRTC(nvrtcGetProgramLogSize), CASTIRON_NVRTC(nvrtcGetProgramLog)).c_str();
  }
  std::string cubin() const {
    return fetch(CASTIRON_NVRTC(nvrtcGetCUBINSize), CASTIRON_NVRTC(nvrtcGetCUBIN));
  }

 private:
  std::string fetch(decltype(nvrtcGetCUBINSize)* get_size, decltype(nvrtcGetCUBIN)* get_bytes) const {
    size_t size = 0;
    check(get_size(program_, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program_, bytes.data()));
    return bytes;
  }

  decltype(nvrtcDestroyProgram)* destroy_ = CASTIRON_NVRTC(nvrtcDestroyProgram);
  nvrtcProgram program_ = nullptr;
};

// The number before `unit` in ptxas's report, as in "Used 32 registers".
int reported(std::string_view log, std::string_view unit) {
  const size_t end = log.find(unit);
  if (end == std::string_view::npos) {
    internal_error(fmt::format("ptxas did not report{}:\n{}", unit, log));
  }
  int number = 0;
  std::from_chars(log.data() + log.rfind(' ', end - 1) + 1, log.data() + end, number);
  return number;
}

std::string compile_kernel(KernelSource& source, const std::string& architecture, bool tuned) {
  const std::string architecture_option =
      fmt::format("--gpu-architecture={}{}", architecture, tuned ? "a" : "");
  Compilation compilation(source.named_text());
  const nvrtcResult result = compilation.run({
      architecture_option.c_str(), tuned ? "-DCASTIRON_DEPENDENT_LAUNCH=1" : "-DCASTIRON_DEPENDENT_LAUNCH=0",
      "--std=c++17", "--device-as-default-execution-space",
      "--fmad=false",  // A value that two kernels compute must come out the same in both.
      "--ptxas-options=--verbose",
      "--no-cache",  // The driver's cache would drop ptxas's report.
  });
  const std::string log = compilation.log();
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail("NVRTC cannot compile for {}: {}", architecture, log);
  }
  if (result != NVRTC_SUCCESS) {
    internal_error(fmt::format("{} does not compile:\n{:.4000}", source.kernel.symbol, log));
  }
  source.kernel.registers = reported(log, " registers");
  source.kernel.spill_bytes = reported(log, " bytes spill stores");
  return compilation.cubin();
}

}  // namespace

void build_modules(std::vector<KernelSource> sources, Program& program, bool tuned) {
  for (KernelSource& source : sources) {
    source.kernel.waits_for_predecessor = tuned;
  }
  constexpr int kCopyThreads = 256;
  program.strided_copy_kernel = static_cast<int>(sources.size());
  sources.push_back({{.symbol = "castiron_strided_copy", .kind = "copy", .threads = kCopyThreads},
                     "#include \"cuda/kernels/strided_copy.cuh\"\n"});

  program.modules.resize(sources.size());
  run_in_parallel(sources.size(), [&](size_t module) {
    sources[module].kernel.module = static_cast<int>(module);
    program.modules[module] = compile_kernel(sources[module], program.target.architecture, tuned);
  });
  for (const KernelSource& source : sources) {
    program.kernels.push_back(source.kernel);
  }
}

}  // namespace castiron::cuda
