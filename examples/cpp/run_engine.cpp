// Runs a CPU engine that takes one float32 tensor, on the values 0, 1, 2, ..., and prints its float32
// outputs. It links only the runtime: no Python, no libtorch and no compiler.
//
//   run_engine model.iron 2 3      # an input of shape [2, 3]
#include <castiron/engine.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <iomanip>
#include <iostream>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr DLDataType kFloat32{kDLFloat, 32, 1};

int64_t count_elements(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

void print(const std::string& name, const castiron::Tensor& tensor) {
  std::cout << name << ':' << std::setprecision(std::numeric_limits<float>::max_digits10);
  if (tensor.dtype().code == kFloat32.code && tensor.dtype().bits == kFloat32.bits) {
    for (const float value :
         std::span(static_cast<const float*>(tensor.data()), count_elements(tensor.shape()))) {
      std::cout << ' ' << value;
    }
  } else {
    std::cout << " (not float32)";
  }
  std::cout << '\n';
}

void run(const std::string& path, std::vector<int64_t> shape) {
  const castiron::Engine engine = castiron::Engine::load(path);
  castiron::Context context = engine.context();

  std::vector<float> values(count_elements(shape));
  std::iota(values.begin(), values.end(), 0.0F);
  const DLTensor input{.data = values.data(),
                       .device = {kDLCPU, 0},
                       .ndim = static_cast<int>(shape.size()),
                       .dtype = kFloat32,
                       .shape = shape.data(),
                       .strides = nullptr,
                       .byte_offset = 0};

  const std::vector<castiron::Tensor> outputs = context.run({{engine.input_names().at(0), input}});
  for (size_t i = 0; i < outputs.size(); ++i) {
    print(engine.output_names()[i], outputs[i]);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: run_engine ENGINE [SIZE]...\n";
    return 2;
  }
  try {
    std::vector<int64_t> shape;
    for (int i = 2; i < argc; ++i) {
      shape.push_back(std::stoll(argv[i]));
    }
    run(argv[1], shape);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
