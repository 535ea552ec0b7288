// PyTorch's type promotion.
#pragma once

#include <cstdint>
#include <vector>

#include "import/sizes.h"
#include "ir/graph.h"

namespace castiron::aten {

/// A tensor, or a Python number held as a 0-d bool, int64, float64 or complex128.
struct Operand {
  ir::Value value;
  bool is_python_number = false;
};

/// torch.result_type, with float32 as the default dtype.
DType result_type(const std::vector<Operand>& operands);

/// What an elementwise op computes in.
enum class Promotion : uint8_t {
  Exact,       ///< The common dtype itself: for ops that only compare, select or round.
  Arithmetic,  ///< The common dtype, but float32 for half types and uint8 for bool.
  Float,       ///< Like Arithmetic, but integers and bools give floats.
};

struct Promoted {
  std::vector<ir::Value> values;  ///< In the type to compute in, and ready for the builder to broadcast.
  Promotion rule = Promotion::Exact;
  DType dtype = DType::Float32;  ///< The common dtype.

  /// What the op returns, given what it has computed from `values`.
  ir::Value result(const ir::Value& computed) const;
};

/// `default_float` is what integers become where no tensor is a float, but the result is.
Promoted promote(const std::vector<Operand>& operands, Promotion rule, Sizes& sizes,
                 DType default_float = DType::Float32);

}  // namespace castiron::aten
