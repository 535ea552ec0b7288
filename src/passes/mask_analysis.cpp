#include "passes/mask_analysis.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron {
namespace {

using ir::ScalarOp;
using ir::Value;

// A graph may reach one node in many ways, so the search is cut short.
constexpr int kDeepestSearch = 8;
// Numbers within this can be added without wrapping, and it is beyond every key.
constexpr int64_t kFarthestPosition = int64_t{1} << 60;

// These two look through a view.
bool is_op(const Value& value, ScalarOp op) {
  const auto* elementwise = ir::base_of(value).as<ir::Elementwise>();
  return elementwise != nullptr && elementwise->op == op;
}

Value operand(const Value& value, int position) {
  const auto* view = value.as<ir::Reindex>();
  const Value& input = ir::base_of(value).input(position);
  return view != nullptr ? ir::reindex(input, value.shape(), view->index) : input;
}

bool is_constant(const Value& value, double number) {
  const auto* uniform = value.as<ir::Constant>();
  return uniform != nullptr && uniform->value == ir::cast_scalar(number, value.dtype());
}

// Adds conditions that all hold just where `condition` equals `wanted`.
void add_conditions(const Value& condition, bool wanted, std::vector<Value>& conditions, int depth) {
  const auto descend = [&](int position, bool value) {
    add_conditions(operand(condition, position), value, conditions, depth + 1);
  };
  const bool can_descend = depth < kDeepestSearch;
  const double unwanted = wanted ? 0 : 1;
  if (can_descend && is_op(condition, ScalarOp::Not)) {
    descend(0, !wanted);
  } else if (can_descend && is_op(condition, wanted ? ScalarOp::And : ScalarOp::Or)) {
    descend(0, wanted);
    descend(1, wanted);
  } else if (can_descend && is_op(condition, ScalarOp::Where) &&
             is_constant(operand(condition, 2), unwanted)) {
    descend(0, true);
    descend(1, wanted);
  } else if (can_descend && is_op(condition, ScalarOp::Where) &&
             is_constant(operand(condition, 1), unwanted)) {
    descend(0, false);
    descend(2, wanted);
  } else if (!is_constant(condition, 1 - unwanted)) {
    conditions.push_back(wanted ? condition : ir::elementwise(ScalarOp::Not, {condition}));
  }
}

// Adds the conditions in `bias`, and returns the rest.
Value take_conditions(const Value& bias, std::vector<Value>& conditions, int depth) {
  if (is_constant(bias, 0)) {
    return {};
  }
  if (depth == kDeepestSearch) {
    return bias;
  }
  const auto descend = [&](int position) {
    return take_conditions(operand(bias, position), conditions, depth + 1);
  };
  const size_t known = conditions.size();

  if (is_op(bias, ScalarOp::Where)) {
    for (const int hidden : {1, 2}) {
      if (is_constant(operand(bias, hidden), -std::numeric_limits<double>::infinity())) {
        add_conditions(operand(bias, 0), hidden == 2, conditions, 0);
        return descend(3 - hidden);
      }
    }
  } else if (is_op(bias, ScalarOp::Add)) {
    const Value left = descend(0);
    const Value right = descend(1);
    if (conditions.size() > known) {
      return left && right ? left + right : left ? left : right;
    }
  } else if ((is_op(bias, ScalarOp::Cast) || is_op(bias, ScalarOp::Convert)) &&
             is_float(operand(bias, 0).dtype())) {
    const Value inner = descend(0);
    if (conditions.size() > known) {
      return inner ? ir::cast(inner, bias.dtype()) : inner;
    }
  }
  return bias;
}

// An int64 value as `slope * key + intercept`.
struct KeyLine {
  int64_t slope = 0;
  Value intercept;
};

std::optional<KeyLine> as_key_line(const Value& value) {
  const std::optional<Expr> expr = ir::as_expr(value);
  if (!expr) {
    if (ir::varies_along(value, kKeyAxis)) {
      return std::nullopt;
    }
    return KeyLine{0, value};
  }
  const std::optional<Expr> slope = coefficient_of(*expr, kKeyAxis);
  const auto is_small = [](int64_t number) { return number > -(1 << 30) && number < (1 << 30); };
  if (!slope || !slope->constant() || !is_small(expr->offset()) ||
      !std::ranges::all_of(expr->terms(), is_small, &Term::coefficient)) {
    return std::nullopt;
  }
  return KeyLine{slope->offset(),
                 ir::iota(*expr - *slope * Expr::variable(kKeyAxis, value.size(kKeyAxis)), value.shape())};
}

// Data may hold any number, but one beyond every position compares as the farthest does.
Value within_reach(const Value& position) {
  if (ir::as_expr(position)) {
    return position;
  }
  const Value raised = ir::elementwise(ScalarOp::Maximum, {position, ir::iota(-kFarthestPosition)});
  return ir::elementwise(ScalarOp::Minimum, {raised, ir::iota(kFarthestPosition)});
}

}  // namespace

MaskParts split_mask(const Value& bias) {
  MaskParts parts;
  parts.rest = take_conditions(bias, parts.conditions, 0);
  return parts;
}

std::optional<KeyBound> as_key_bound(const Value& condition) {
  const bool is_negated = is_op(condition, ScalarOp::Not);
  const Value comparison = is_negated ? operand(condition, 0) : condition;
  if ((!is_op(comparison, ScalarOp::Less) && !is_op(comparison, ScalarOp::LessEqual)) ||
      operand(comparison, 0).dtype() != DType::Int64) {
    return std::nullopt;
  }
  const std::optional<KeyLine> lower = as_key_line(operand(comparison, is_negated ? 1 : 0));
  const std::optional<KeyLine> upper = as_key_line(operand(comparison, is_negated ? 0 : 1));
  if (!lower || !upper || std::abs(lower->slope - upper->slope) != 1) {
    return std::nullopt;
  }

  // The condition is `key <= room` or `-key <= room`.
  const bool is_strict = is_op(comparison, ScalarOp::Less) != is_negated;
  const Value room =
      within_reach(upper->intercept) - within_reach(lower->intercept) - ir::iota(is_strict ? 1 : 0);
  return lower->slope > upper->slope ? KeyBound{{}, room + ir::iota(1)} : KeyBound{-room, {}};
}

}  // namespace castiron
