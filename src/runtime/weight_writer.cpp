#include "runtime/weight_writer.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/device.h"
#include "runtime/stores.h"

namespace castiron {
namespace {

/// The device places a weight from a dense tensor of its own, and only dense memory moves between devices.
bool needs_staging(const Tensor& placement, const Tensor& value) {
  return !is_dense(same_device(placement.device(), value.device()) ? value : placement);
}

/// Looks piece by piece, since a cache may be many gigabytes.
bool holds_only_zeros(const LoadedCode& code, std::span<const std::byte> memory) {
  constexpr size_t kPieceBytes = 4 << 20;
  const std::vector<std::byte> zeros(std::min(memory.size(), kPieceBytes));
  std::vector<std::byte> piece(zeros.size());
  while (!memory.empty()) {
    const size_t bytes = std::min(memory.size(), piece.size());
    code.transfer(piece.data(), memory.data(), bytes, kLoadStream);
    if (std::memcmp(piece.data(), zeros.data(), bytes) != 0) {
      return false;
    }
    memory = memory.subspan(bytes);
  }
  return true;
}

}  // namespace

WeightWriter::WeightWriter(EngineState& engine)
    : engine_(&engine), prepare_(engine, engine.program.prepare, {}) {}

void WeightWriter::reserve(size_t index, const Tensor& value) {
  if (needs_staging(placement_of(*engine_, index), value)) {
    staging_.reserve(engine_->allocator, dense_bytes(value), kLoadStream);
  }
}

void WeightWriter::write(size_t index, const Tensor& value) {
  const size_t bytes = dense_bytes(value);
  if (bytes == 0) {
    return;
  }
  const LoadedCode& code = *engine_->code;
  const Tensor placement = placement_of(*engine_, index);
  const bool is_here = same_device(value.device(), engine_->device);
  void* dense = is_here ? value.data() : placement.data();
  if (needs_staging(placement, value)) {
    dense = staging_.reserve(engine_->allocator, bytes, kLoadStream);
  }

  if (!is_here) {
    code.transfer(dense, dense_on(kHost, value).data(), bytes, kLoadStream);
  } else if (dense != value.data()) {
    code.copy(strided_copy(borrow(dense, engine_->device, value.dtype(), value.shape()), value), kLoadStream);
  }
  if (dense != placement.data()) {
    code.copy(strided_copy(placement, borrow(dense, engine_->device, value.dtype(), placement.shape())),
              kLoadStream);
  }
  synchronize(engine_->device);
}

void WeightWriter::remember_initial_state(size_t index) {
  const WeightSpec& spec = engine_->program.signature.weights[index];
  const Tensor buffer = placement_of(*engine_, index);
  engine_->initial_state.erase(index);
  // A cache is large and starts as zeros, so those are not kept.
  if (spec.written && !holds_only_zeros(*engine_->code, footprint(buffer))) {
    const Tensor copy = empty_tensor(kHost, spec.dtype, buffer.shape());
    engine_->code->transfer(copy.data(), buffer.data(), dense_bytes(copy), kLoadStream);
    engine_->initial_state.emplace(index, copy);
  }
}

void WeightWriter::prepare() {
  prepare_.run({}, {}, scratch_, kLoadStream);
  synchronize(engine_->device);
}

}  // namespace castiron
