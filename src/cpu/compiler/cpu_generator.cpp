#include "cpu/compiler/cpu_generator.h"

#include "runtime/cpu_architecture.h"

namespace castiron::cpu {

Generator make_generator() {
  Generator generator;
  generator.target = {Target::Device::Cpu, cpu_architecture()};
  generator.capabilities.library_matmul_dtypes = {DType::Float32};
  if (generator.target.architecture == "x86-64-v4") {
    generator.capabilities.library_matmul_dtypes.push_back(DType::BFloat16);
  }
  generator.generate = generate_loop;
  generator.build = build_modules;
  return generator;
}

}  // namespace castiron::cpu
