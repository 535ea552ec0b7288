#include "runtime/frame.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "runtime/sizes.h"
#include "runtime/tensors.h"

namespace castiron {

Frame::Frame(const EngineState& engine, Pool& pool, std::span<const int64_t> sizes,
             std::span<std::byte* const> inputs, Stream stream)
    : engine_(&engine),
      pool_(&pool),
      stream_(stream),
      is_captured_(engine.code->is_capturing(stream)),
      sizes_(sizes.begin(), sizes.end()) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const InputSpec& spec = engine.program.signature.inputs[i];
    const std::vector<int64_t> shape = evaluate_each(spec.shape, sizes);
    set(i, {borrow(inputs[i], engine.device, to_dlpack(spec.dtype), shape), nullptr});
  }
}

void Frame::bind(int symbol, int64_t value) {
  const SizeSymbol& spec = engine_->program.signature.symbols.at(symbol);
  if (value < spec.range.lower || value > spec.range.upper) {
    fail("'{}' is {} on this data, but the program is only valid for {}.", spec.name, value,
         describe(spec.range));
  }
  sizes_[symbol] = value;
}

std::string Frame::explain(const Expr& expr) const {
  std::vector<std::string> parts;
  for (const int id : symbols_in(expr, Atom::Kind::Size)) {
    parts.push_back(fmt::format("{} = {}", engine_->program.signature.symbols[id].name, sizes_[id]));
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

const Tensor& Frame::operator[](int variable) const {
  CASTIRON_ASSERT(variable < std::ssize(variables_) && variables_[variable].has_value());
  return *variables_[variable];
}

void Frame::set(int variable, Tensor tensor) {
  if (variable >= std::ssize(variables_)) {
    variables_.resize(variable + 1);
    addresses_.resize(variable + 1);
  }
  addresses_[variable] = static_cast<std::byte*>(tensor.data());
  variables_[variable] = std::move(tensor);
}

void Frame::release(int variable) {
  if (variable < std::ssize(variables_)) {
    variables_[variable].reset();
  }
}

Tensor Frame::allocate(DType dtype, std::span<const int64_t> shape) const {
  // A gather from an empty tensor reports a fault, but first reads as if that axis had one element.
  size_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      fail("no tensor has the shape {}.", describe(shape));
    }
  }
  return dense_tensor(pool_->take(engine_->allocator, bytes, stream_, is_captured_), engine_->device, dtype,
                      shape);
}

Tensor Frame::upload(DType dtype, const void* value) const {
  if (is_captured_) {
    fail("this call sends a new number from the host to the device, so a CUDA graph cannot capture it.");
  }
  Tensor tensor = allocate(dtype, {});
  engine_->code->transfer(tensor.data(), value, size_of(dtype), stream_);
  return tensor;
}

}  // namespace castiron
