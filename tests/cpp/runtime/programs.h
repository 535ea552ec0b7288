// Small hand-built CPU programs. Their only steps are library matmuls, so no compiler is needed.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/cpu_architecture.h"
#include "runtime/device.h"
#include "runtime/engine.h"
#include "runtime/engine_file.h"

namespace castiron::testing {

/// A dense float32 tensor that counts up from `first`.
inline Tensor counting(const std::vector<int64_t>& shape, float first = 0) {
  Tensor tensor = empty_tensor(kHost, DType::Float32, shape);
  std::iota(static_cast<float*>(tensor.data()), static_cast<float*>(tensor.data()) + count_elements(shape),
            first);
  return tensor;
}

inline Tensor strided(const Tensor& storage, const std::vector<int64_t>& shape,
                      const std::vector<int64_t>& strides, int64_t offset = 0) {
  return {borrow(static_cast<float*>(storage.data()) + offset, kHost, storage.dtype(), shape, strides),
          std::make_shared<Tensor>(storage)};
}

inline std::vector<float> values_of(const Tensor& tensor) {
  const Tensor dense = dense_on(kHost, tensor);
  const auto* first = static_cast<const float*>(dense.data());
  return {first, first + count_elements(dense.shape())};
}

inline View dense_view(Space space, int index, const Shape& shape) {
  return {.buffer = {space, index}, .shape = shape, .strides = dense_strides(shape)};
}

inline Program empty_program() {
  Program program;
  program.target = {Target::Device::Cpu, cpu_architecture()};
  program.plans.emplace_back();
  return program;
}

/// y = x @ weight.T + bias, for x of 1 to 512 rows of 3. The weight is kept transposed, after the bias.
inline Program linear_program() {
  constexpr Range kRange{1, 512};
  const Expr rows = Expr::size(0, kRange);
  Program program = empty_program();
  program.signature.symbols = {{.name = "rows", .range = kRange, .example = 2}};
  program.signature.inputs = {{{"x", DType::Float32, {rows, 3}}}};
  program.signature.outputs = {{"y", DType::Float32, {rows, 2}}};
  program.signature.weights = {{{"weight", DType::Float32, {2, 3}}}, {{"bias", DType::Float32, {2}}}};
  program.weight_bytes = {8 * sizeof(float)};
  const Buffer joined{Space::Weight, 0};
  program.placements = {{.buffer = joined, .offset = 2, .shape = {2, 3}, .strides = {1, 2}},
                        dense_view(Space::Weight, 0, {2})};
  program.plans[0].steps.push_back(
      {"linear", MatmulStep{.a = dense_view(Space::Input, 0, {1, rows, 3}),
                            .b = {.buffer = joined, .offset = 2, .shape = {1, 2, 3}, .strides = {0, 1, 2}},
                            .bias = program.placements[1],
                            .out = dense_view(Space::Output, 0, {1, rows, 2})}});
  return program;
}

inline Tensor linear_weights(const std::string& name) {
  return name == "weight" ? counting({2, 3}) : counting({2}, 10);
}

/// What the linear program makes of `counting({2, 3})`.
inline std::vector<float> linear_result() {
  return {15, 25, 24, 61};
}

/// The linear program, on what the host makes of its input.
inline Program calling_program(const std::string& name) {
  Program program = linear_program();
  const script::Variable result{1, DType::Float32, program.signature.inputs[0].shape};
  const script::CallHost call{.name = name,
                              .arguments = {{"x", {script::Operand::Tensor{0}}}, {"rows", {result.shape[0]}}},
                              .results = {{.variable = result}}};
  program.script.push_back({"node", call});
  std::get<MatmulStep>(program.plans[0].steps[0].action).a.buffer = {Space::Input, result.id};
  return program;
}

/// The linear program's output for `counting({2, 3})`.
inline std::vector<float> run_linear(Context& context) {
  return values_of(context.run({{"x", counting({2, 3})}})[0]);
}

/// A test with a path in a folder of its own.
class FileTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = ::testing::TempDir() + "castiron-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    path_ = std::filesystem::path(pattern) / "model.iron";
    write_engine_file(path_, linear_program(), linear_weights);
  }

  void TearDown() override { std::filesystem::remove_all(path_.parent_path()); }

  /// The linear program's engine is there at first.
  const std::filesystem::path& path() const { return path_; }

  std::string contents() const {
    std::ifstream file(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  std::filesystem::path path_;
};

template <class Work>
::testing::AssertionResult fails_with(std::string_view expected, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(expected) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "the error was: " << error.what();
  }
  return ::testing::AssertionFailure() << "there was no error";
}

}  // namespace castiron::testing
