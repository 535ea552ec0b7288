#include "import/promotion.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "ir/builder.h"

namespace castiron::aten {
namespace {

constexpr DType kDefaultFloat = DType::Float32;

/// torch.promote_types. DType is ordered so that the later of two holds both, with three exceptions.
DType promote_types(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::UInt8 && high == DType::Int8) {
    return DType::Int16;
  }
  if (low == DType::Float16 && high == DType::BFloat16) {
    return DType::Float32;
  }
  if (low == DType::Float64 && high == DType::Complex64) {
    return DType::Complex128;
  }
  if (low != high && (is_float8(low) || is_float8(high))) {
    fail("PyTorch does not promote {} with {}. Cast one of them.", name_of(low), name_of(high));
  }
  return high;
}

/// Bool, then integer, then float, then complex.
int kind_of(DType dtype) {
  if (is_float(dtype) || is_complex(dtype)) {
    return is_float(dtype) ? 2 : 3;
  }
  return dtype == DType::Bool ? 0 : 1;
}

/// Operands of a lower priority count only if they are of a higher kind.
std::optional<DType> combine_priorities(std::optional<DType> higher, std::optional<DType> lower) {
  if (!higher || !lower) {
    return higher ? higher : lower;
  }
  if (kind_of(*lower) <= kind_of(*higher)) {
    return higher;
  }
  // A float keeps its precision on becoming complex.
  return is_float(*higher) ? promote_types(*higher, DType::Complex64) : lower;
}

}  // namespace

DType result_type(const std::vector<Operand>& operands) {
  std::optional<DType> dimensioned;
  std::optional<DType> zero_dim;
  std::optional<DType> python;
  for (const Operand& operand : operands) {
    DType dtype = operand.value.dtype();
    std::optional<DType>* group = operand.value.rank() > 0 ? &dimensioned : &zero_dim;
    if (operand.is_python_number) {
      group = &python;
      dtype = is_float(dtype) ? kDefaultFloat : std::min(dtype, DType::Complex64);
    }
    *group = promote_types(group->value_or(dtype), dtype);
  }
  const std::optional<DType> result = combine_priorities(dimensioned, combine_priorities(zero_dim, python));
  if (!result) {
    fail("expected at least one tensor");
  }
  return *result;
}

ir::Value Promoted::result(const ir::Value& computed) const {
  return rule == Promotion::Exact ? computed : ir::convert(computed, dtype);
}

Promoted promote(const std::vector<Operand>& operands, Promotion rule, Sizes& sizes, DType default_float) {
  DType dtype = result_type(operands);
  const bool has_float_tensor = std::ranges::any_of(operands, [](const Operand& operand) {
    return !operand.is_python_number && is_float(operand.value.dtype());
  });
  if (!has_float_tensor && !is_complex(dtype) && (rule == Promotion::Float || is_float(dtype))) {
    dtype = default_float;
  }
  DType working = dtype;
  if (rule != Promotion::Exact) {
    working = dtype == DType::Bool ? DType::UInt8 : compute_type(dtype);
  }

  Shape shape;
  for (const Operand& operand : operands) {
    shape = sizes.broadcast_shapes(shape, operand.value.shape());
  }
  Promoted promoted{.values = {}, .rule = rule, .dtype = dtype};
  for (const Operand& operand : operands) {
    promoted.values.push_back(ir::convert(sizes.align(operand.value, shape), working));
  }
  return promoted;
}

}  // namespace castiron::aten
