// Compiles kernels with NVRTC, which is opened on demand so that CPU users do not need it.
#include <dlfcn.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <charconv>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "base/shared_library.h"
#include "codegen/builds.h"
#include "codegen/embedded_files.h"
#include "cuda/compiler/cuda_generator.h"
#include "runtime/targets.h"

namespace castiron::cuda {
namespace {

constexpr std::string_view kRemedy = "Compiling for a GPU needs NVRTC 13: install nvidia-cuda-nvrtc.";

/// NVRTC looks for its built-ins by name, with no run path of its own, so they have to be open already.
SharedLibrary open_builtins(const SharedLibrary& nvrtc) {
  int major = 0;
  int minor = 0;
  nvrtc.function<decltype(nvrtcVersion)>("nvrtcVersion")(&major, &minor);
  return {fmt::format("libnvrtc-builtins.so.{}.{}", major, minor), kRemedy};
}

struct Nvrtc {
  SharedLibrary library{"libnvrtc.so.13", kRemedy};
  SharedLibrary builtins = open_builtins(library);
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

  nvrtcResult run(const std::vector<std::string>& options) {
    std::vector<const char*> words;
    words.reserve(options.size());
    for (const std::string& option : options) {
      words.push_back(option.c_str());
    }
    return CASTIRON_NVRTC(nvrtcCompileProgram)(program_, static_cast<int>(words.size()), words.data());
  }

  std::string log() const {
    return fetch(CASTIRON_NVRTC(nvrtcGetProgramLogSize), CASTIRON_NVRTC(nvrtcGetProgramLog)).c_str();
  }
  std::string cubin() const {
    return fetch(CASTIRON_NVRTC(nvrtcGetCUBINSize), CASTIRON_NVRTC(nvrtcGetCUBIN));
  }
  std::string ptx() const { return fetch(CASTIRON_NVRTC(nvrtcGetPTXSize), CASTIRON_NVRTC(nvrtcGetPTX)); }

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

// The number before `unit` in ptxas's report, as in "Used 32 registers, used 0 barriers".
int reported(std::string_view log, std::string_view unit) {
  const size_t end = log.find(unit);
  if (end == std::string_view::npos) {
    internal_error(fmt::format("ptxas did not report{}:\n{}", unit, log));
  }
  int number = 0;
  std::from_chars(log.data() + log.rfind(' ', end - 1) + 1, log.data() + end, number);
  return number;
}

/// Even for PTX the target is a real chip, so that ptxas checks the code and reports on it.
std::vector<std::string> options_for(GpuArchitecture architecture, bool tuned) {
  return {
      fmt::format("--gpu-architecture=sm_{}{}", architecture.number, tuned ? "a" : ""),
      fmt::format("-DCASTIRON_DEPENDENT_LAUNCH={}", tuned ? 1 : 0),
      "--std=c++17",
      "--device-as-default-execution-space",
      "--fmad=false",  // A value that two kernels compute must come out the same in both.
      "--minimal",     // Textures, surfaces and the runtime API take a fifth of a small kernel's time.
      "--ptxas-options=--verbose",
      "--no-cache",  // The driver's cache would drop ptxas's report.
  };
}

/// NVRTC's version has no patch level, so its file stands for it.
std::string nvrtc_identity() {
  Dl_info library{};
  CASTIRON_ASSERT(dladdr(reinterpret_cast<void*>(CASTIRON_NVRTC(nvrtcVersion)), &library) != 0);
  const std::filesystem::path file = std::filesystem::canonical(library.dli_fname);
  return fmt::format("{} {} {}\n{}", file.string(), file_size(file),
                     last_write_time(file).time_since_epoch().count(),
                     environment_of({"NVRTC_APPEND_FLAGS"}));
}

/// Returns the compiler's log, a zero, and the code.
std::string compile_kernel(const std::string& text, GpuArchitecture architecture, bool tuned) {
  Compilation compilation(text);
  const nvrtcResult result = compilation.run(options_for(architecture, tuned));
  const std::string log = compilation.log();
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail("this NVRTC cannot compile for sm_{}: use target compute_80, whose PTX runs on any later GPU ({}).",
         architecture.number, log.substr(0, log.find('\n')));
  }
  if (result != NVRTC_SUCCESS) {
    internal_error(
        fmt::format("the kernel of '{}' does not compile:\n{:.4000}", text.substr(0, text.find('\n')), log));
  }
  return log + '\0' + (architecture.is_ptx ? compilation.ptx() : compilation.cubin());
}

int spill_bytes(const std::string& built) {
  return reported(built.c_str(), " bytes spill stores");
}

// A matmul's registers are only estimated. Where that fell short, it has a form that keeps less in flight.
void rebuild_those_that_spill(const std::vector<KernelSource>& sources, std::vector<std::string>& built,
                              const Toolchain& toolchain, const BuildOptions& options) {
  std::vector<size_t> spilling;
  std::vector<std::string> texts;
  for (size_t i = 0; i < sources.size(); ++i) {
    const std::string& kind = sources[i].kernel.kind;
    if ((kind == "matmul" || kind == "convolution" || kind == "grouped_matmul") &&
        spill_bytes(built[i]) > 0) {
      spilling.push_back(i);
      texts.push_back("#define CASTIRON_FRUGAL\n" + sources[i].named_text());
    }
  }
  if (texts.empty()) {
    return;
  }
  const std::vector<std::string> frugal = build_all(texts, toolchain, options);
  for (size_t i = 0; i < spilling.size(); ++i) {
    if (spill_bytes(frugal[i]) < spill_bytes(built[spilling[i]])) {
      built[spilling[i]] = frugal[i];
    }
  }
}

}  // namespace

void build_modules(std::vector<KernelSource> sources, Program& program, bool tuned,
                   const BuildOptions& options) {
  for (KernelSource& source : sources) {
    source.kernel.waits_for_predecessor = tuned;
  }
  constexpr int kCopyThreads = 256;
  program.strided_copy_kernel = static_cast<int>(sources.size());
  sources.push_back({{.symbol = "castiron_strided_copy", .kind = "copy", .threads = kCopyThreads},
                     "#include \"cuda/kernels/strided_copy.cuh\"\n"});

  std::vector<std::string> texts;
  texts.reserve(sources.size());
  for (const KernelSource& source : sources) {
    texts.push_back(source.named_text());
  }
  const GpuArchitecture architecture = parse_gpu_architecture(program.target.architecture).value();
  const Toolchain toolchain{
      .identity = fmt::format("{} {} {}", program.target.architecture,
                              fmt::join(options_for(architecture, tuned), " "), nvrtc_identity()),
      .compile = [&](const std::string& text) { return compile_kernel(text, architecture, tuned); }};

  std::vector<std::string> built = build_all(texts, toolchain, options);
  rebuild_those_that_spill(sources, built, toolchain, options);

  for (const std::string& each : built) {
    const std::string_view log = each.c_str();
    Kernel& kernel = program.kernels.emplace_back(sources[program.modules.size()].kernel);
    kernel.module = static_cast<int>(program.modules.size());
    kernel.registers = reported(log, " registers, used");
    kernel.spill_bytes = spill_bytes(each);
    program.modules.push_back(each.substr(log.size() + 1));
  }
}

}  // namespace castiron::cuda
