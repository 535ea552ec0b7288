#include "cli/inputs.h"

#include <castiron/safetensors.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <complex>
#include <cstdint>
#include <filesystem>
#include <random>

#include "base/error.h"
#include "cli/npy.h"
#include "runtime/device.h"
#include "runtime/engine.h"
#include "runtime/sizes.h"
#include "runtime/strided_copy.h"

namespace castiron::cli {
namespace {

#if defined(__aarch64__)
using Float16 = __fp16;  // There, C++ has _Float16 only from GCC 13 on.
#else
using Float16 = _Float16;
#endif

Tensor read_one(const std::string& name, const std::filesystem::path& path) {
  if (path.extension() != ".safetensors") {
    return read_npy(path);
  }
  const NamedTensors tensors = read_safetensors(path);
  if (tensors.size() == 1) {
    return tensors.begin()->second;
  }
  if (!tensors.contains(name)) {
    fail("'{}' holds {} tensors, and none is named '{}'.", path.string(), tensors.size(), name);
  }
  return tensors.at(name);
}

NamedTensors read_source(const std::string& source) {
  const size_t equals = source.find('=');
  if (equals != std::string::npos) {
    const std::string name = source.substr(0, equals);
    return {{name, read_one(name, source.substr(equals + 1))}};
  }
  if (!source.ends_with(".safetensors")) {
    fail("'{0}' does not say which input it is. Write --input NAME={0}.", source);
  }
  return read_safetensors(source);
}

/// The files are mapped read-only, and a call may write to its inputs.
Tensor writable_copy(const Tensor& tensor) {
  Tensor copy = empty_tensor(kHost, from_dlpack(tensor.dtype()).value(), tensor.shape());
  copy_on_host(strided_copy(copy, tensor));
  return copy;
}

template <class Element, class Generator>
void fill(const Tensor& tensor, Generator generate) {
  std::generate_n(static_cast<Element*>(tensor.data()), count_elements(tensor.shape()), generate);
}

void fill_seeded(const Tensor& tensor, DType dtype, std::mt19937& random) {
  std::normal_distribution<float> distribution;
  const auto normal = [&] { return distribution(random); };
  const auto complex = [&] { return std::complex<float>{normal(), normal()}; };
  const auto one = [] { return 1; };
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int8: return fill<uint8_t>(tensor, one);
    case DType::Int16: return fill<int16_t>(tensor, one);
    case DType::Int32: return fill<int32_t>(tensor, one);
    case DType::Int64: return fill<int64_t>(tensor, one);
    case DType::Float8E4M3:
    case DType::Float8E5M2:
      // In both formats, any byte with this exponent bit clear is a finite number below 2.
      return fill<uint8_t>(tensor, [&] { return random() & ~0x40U; });
    case DType::Float16: return fill<Float16>(tensor, [&] { return static_cast<Float16>(normal()); });
    case DType::BFloat16:
      return fill<uint16_t>(tensor, [&] { return std::bit_cast<uint32_t>(normal()) >> 16; });
    case DType::Float32: return fill<float>(tensor, normal);
    case DType::Float64: return fill<double>(tensor, normal);
    case DType::Complex64: return fill<std::complex<float>>(tensor, complex);
    case DType::Complex128: return fill<std::complex<double>>(tensor, complex);
  }
}

}  // namespace

std::vector<Tensor> read_inputs(const Engine& engine, const std::vector<std::string>& sources) {
  const std::vector<std::string> names = engine.input_names();
  NamedTensors given;
  for (const std::string& source : sources) {
    for (const auto& [name, tensor] : read_source(source)) {
      if (std::ranges::find(names, name) == names.end()) {
        fail("this engine has no input '{}'. Its inputs are: {}.", name, fmt::join(names, ", "));
      }
      if (!given.emplace(name, tensor).second) {
        fail("input '{}' was given twice.", name);
      }
    }
  }

  std::vector<Tensor> inputs;
  for (const InputSpec& input : program_of(engine).signature.inputs) {
    const std::string& name = input.name;
    if (!given.contains(name)) {
      fail("input '{0}' is missing. Add --input {0}=FILE.", name);
    }
    inputs.push_back(dense_on(input.integer ? kHost : engine.device(), writable_copy(given.at(name))));
  }
  return inputs;
}

std::vector<Tensor> seeded_inputs(const Engine& engine) {
  const Signature& signature = program_of(engine).signature;
  const std::vector<int64_t> sizes = example_sizes(signature);

  std::mt19937 random(0);
  std::vector<Tensor> inputs;
  for (const InputSpec& input : signature.inputs) {
    const Tensor tensor = empty_tensor(kHost, input.dtype, evaluate_each(input.shape, sizes));
    if (input.integer) {
      fill<int64_t>(tensor, [&] { return evaluate(*input.integer, sizes); });
      inputs.push_back(tensor);
      continue;
    }
    fill_seeded(tensor, input.dtype, random);
    inputs.push_back(dense_on(engine.device(), tensor));
  }
  return inputs;
}

}  // namespace castiron::cli
