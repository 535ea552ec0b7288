// The variables and sizes of a script, during one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine_state.h"

namespace castiron {

class Frame {
 public:
  /// `inputs` are the first variables.
  Frame(const EngineState& engine, Pool& pool, std::span<const int64_t> sizes,
        std::span<std::byte* const> inputs, Stream stream);

  const EngineState& engine() const { return *engine_; }
  Stream stream() const { return stream_; }
  /// Whether the stream is recording the call.
  bool is_captured() const { return is_captured_; }

  std::span<const int64_t> sizes() const { return sizes_; }
  int64_t value_of(const Expr& expr) const { return evaluate(expr, sizes_); }
  /// Throws if the value is outside the range that the program was compiled for.
  void bind(int symbol, int64_t value);
  /// "count = 0 and x.shape[0] = 4".
  std::string explain(const Expr& expr) const;

  /// By variable, as a plan takes its inputs.
  std::span<std::byte* const> addresses() const { return addresses_; }
  const Tensor& operator[](int variable) const;
  /// `tensor` is dense and aligned.
  void set(int variable, Tensor tensor);
  void release(int variable);

  Tensor allocate(DType dtype, std::span<const int64_t> shape) const;
  /// A 0-d tensor of the host's bytes at `value`.
  Tensor upload(DType dtype, const void* value) const;

 private:
  const EngineState* engine_;
  Pool* pool_;
  Stream stream_;
  bool is_captured_;
  std::vector<int64_t> sizes_;
  std::vector<std::optional<Tensor>> variables_;
  std::vector<std::byte*> addresses_;
};

}  // namespace castiron
