// The parts of a program, worked out for given values of its size symbols.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/memory.h"
#include "runtime/program.h"

namespace castiron {

std::vector<int64_t> evaluate_each(std::span<const Expr> exprs, std::span<const int64_t> sizes);

/// A View in numbers.
struct BoundView {
  Buffer buffer;
  DType dtype = DType::Float32;
  int64_t byte_offset = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

BoundView bind_view(const View& view, std::span<const int64_t> sizes);

const Plan& choose_plan(std::span<const Plan> plans, std::span<const int64_t> sizes);
BufferLayout lay_out_scratch(const Plan& plan, std::span<const int64_t> sizes);

/// Whether a step writes nothing at these sizes, and is to be skipped.
bool is_empty(const Step& step, std::span<const int64_t> sizes);

/// The symbols' values in the export's example inputs.
std::vector<int64_t> example_sizes(const Signature& signature);

/// For `to_string`.
std::vector<std::string> symbol_names(const Signature& signature);

/// "1 to 512", or "2 or more".
std::string describe(Range range);

}  // namespace castiron
