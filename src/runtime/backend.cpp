#include "runtime/backend.h"

#include "base/shared_library.h"

namespace castiron {
namespace {

// The modules are never closed: their threads, and the engines and tensors that they made, may outlive any
// static object here.

const SharedLibrary& cpu_module() {
  static const auto* const library =
      new SharedLibrary("libcastiron_cpu.so",
                        "Running on the CPU needs Castiron's CPU back end and oneDNN: install libdnnl-dev.");
  return *library;
}

const SharedLibrary& cuda_module() {
  static const auto* const library = new SharedLibrary(
      "libcastiron_cuda.so",
      "Running on a GPU needs Castiron's CUDA back end and cuBLASLt 13: install nvidia-cublas.");
  return *library;
}

}  // namespace

std::unique_ptr<LoadedCode> load_code(const Program& program, int device) {
  const SharedLibrary& library = program.target.device == Target::Device::Cpu ? cpu_module() : cuda_module();
  return std::unique_ptr<LoadedCode>(library.function<LoadCode>("castiron_load_code")(program, device));
}

const Gpu& open_gpu(int device) {
  return *cuda_module().function<OpenGpu>("castiron_open_gpu")(device);
}

}  // namespace castiron
