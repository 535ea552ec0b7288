#include "ir/fold.h"

#include <algorithm>
#include <cstdlib>

#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron::ir {
namespace {

bool is_constant(const Value& value, double number) {
  const auto* uniform = value.as<Constant>();
  return uniform != nullptr && *uniform == Constant{cast_scalar(number, value.dtype())};
}

// Only ops whose result every target agrees on. A double holds more than twice a float's digits, so rounding
// to double first does not change a float32 result.
template <class Number>
std::optional<Scalar> fold_numbers(ScalarOp op, Number a, Number b) {
  using Wrapping = std::conditional_t<std::is_integral_v<Number>, uint64_t, double>;
  const auto left = static_cast<Wrapping>(a);
  const auto right = static_cast<Wrapping>(b);
  switch (op) {
    case ScalarOp::Neg: return static_cast<Number>(-left);
    case ScalarOp::Add: return static_cast<Number>(left + right);
    case ScalarOp::Sub: return static_cast<Number>(left - right);
    case ScalarOp::Mul: return static_cast<Number>(left * right);
    case ScalarOp::Equal: return int64_t{a == b};
    case ScalarOp::NotEqual: return int64_t{a != b};
    case ScalarOp::Less: return int64_t{a < b};
    case ScalarOp::LessEqual: return int64_t{a <= b};
    default: return std::nullopt;
  }
}

Value fold_constants(ScalarOp op, const std::vector<Value>& operands, DType result) {
  if (!std::ranges::all_of(operands, [](const Value& x) { return x.as<Constant>() != nullptr; })) {
    return {};
  }
  const Scalar& first = operands.front().as<Constant>()->value;
  const Scalar& last = operands.back().as<Constant>()->value;
  std::optional<Scalar> value;
  if (op == ScalarOp::Cast || op == ScalarOp::Convert) {
    value = first;
  } else if (op == ScalarOp::Not && result == DType::Bool) {
    value = 1 - std::get<int64_t>(first);
  } else if (op != ScalarOp::Where) {
    value = std::visit([&](auto a) { return fold_numbers(op, a, std::get<decltype(a)>(last)); }, first);
  }
  return value ? constant(*value, result, operands[0].shape()) : Value();
}

// Unlike tensors, expressions may not wrap, so only those of modest coefficients are combined.
std::optional<Expr> as_modest_expr(const Value& value) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto modest = [](int64_t number) { return number > -kLimit && number < kLimit; };
  std::optional<Expr> expr = as_expr(value);
  if (!expr || !modest(expr->offset()) || !std::ranges::all_of(expr->terms(), modest, &Term::coefficient)) {
    return std::nullopt;
  }
  return expr;
}

// Arithmetic on positions, which is how exported models build masks and index tensors.
Value fold_positions(ScalarOp op, const std::vector<Value>& operands) {
  const std::optional<Expr> a = as_modest_expr(operands.front());
  const std::optional<Expr> b = as_modest_expr(operands.back());
  if (!a || !b) {
    return {};
  }
  const Shape& shape = operands[0].shape();
  const auto if_decided = [&](const Expr& condition) {
    return condition.constant() ? constant(condition.offset(), DType::Bool, shape) : Value();
  };
  switch (op) {
    case ScalarOp::Neg: return iota(-*a, shape);
    case ScalarOp::Add: return iota(*a + *b, shape);
    case ScalarOp::Sub: return iota(*a - *b, shape);
    case ScalarOp::Mul: return a->constant() || b->constant() ? iota(*a * *b, shape) : Value();
    case ScalarOp::Equal: return if_decided(is_equal(*a, *b));
    case ScalarOp::NotEqual: return if_decided(1 - is_equal(*a, *b));
    case ScalarOp::Less: return if_decided(is_less(*a, *b));
    case ScalarOp::LessEqual: return if_decided(1 - is_less(*b, *a));
    case ScalarOp::CheckIndex:
      return provably_less_equal(0, *a) && provably_less(*a, *b) ? operands[0] : Value();
    default: return {};
  }
}

// x * 0 and x + 0 are left alone on floats: NaN and the sign of zero would change.
Value fold_identities(ScalarOp op, const Value& x, const Value& other) {
  const bool is_bool = x.dtype() == DType::Bool;
  const bool keeps_x = (op == ScalarOp::Mul && is_constant(other, 1)) ||
                       (op == ScalarOp::Add && !is_float(x.dtype()) && is_constant(other, 0)) ||
                       (op == ScalarOp::And && is_bool && is_constant(other, 1)) ||
                       (op == ScalarOp::Or && is_constant(other, 0));
  const bool keeps_other = (op == ScalarOp::And && is_constant(other, 0)) ||
                           (op == ScalarOp::Or && is_bool && is_constant(other, 1));
  if (keeps_x) {
    return x;
  }
  return keeps_other ? other : Value();
}

}  // namespace

Value fold(ScalarOp op, const std::vector<Value>& operands, DType result) {
  if (op == ScalarOp::Where) {
    if (operands[0].as<Constant>() == nullptr) {
      return {};
    }
    return is_constant(operands[0], 1) ? operands[1] : operands[2];
  }
  const auto* inner = operands[0].as<Elementwise>();
  if (inner != nullptr && inner->op == ScalarOp::Complex) {
    return operands[0].input(op == ScalarOp::Real ? 0 : 1);
  }
  if (Value folded = fold_constants(op, operands, result)) {
    return folded;
  }
  if (Value folded = fold_positions(op, operands)) {
    return folded;
  }
  if (operands.size() != 2) {
    return {};
  }
  const Value folded = fold_identities(op, operands[0], operands[1]);
  return folded ? folded : fold_identities(op, operands[1], operands[0]);
}

}  // namespace castiron::ir
