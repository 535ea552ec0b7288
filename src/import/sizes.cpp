#include "import/sizes.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"

namespace castiron::aten {
namespace {

std::vector<std::string> names_of(const std::vector<SizeSymbol>& symbols) {
  std::vector<std::string> names;
  names.reserve(symbols.size());
  for (const SizeSymbol& symbol : symbols) {
    names.push_back(symbol.name);
  }
  return names;
}

}  // namespace

Expr Sizes::parse(const exported::SymInt& recorded) const {
  if (recorded.text.empty()) {
    return recorded.example.value_or(0);
  }
  return parse_expr(recorded.text, [&](std::string_view name) {
    const auto symbol = by_exported_name_.find(name);
    if (symbol == by_exported_name_.end()) {
      fail("the size '{}' is not a size of any input. Castiron does not support data-dependent sizes.", name);
    }
    return symbol->second;
  });
}

Shape Sizes::parse(const std::vector<exported::SymInt>& recorded) const {
  Shape shape;
  for (const exported::SymInt& size : recorded) {
    shape.push_back(parse(size));
  }
  return shape;
}

int64_t Sizes::example(const Expr& size) const {
  std::vector<int64_t> examples;
  examples.reserve(symbols_.size());
  for (const SizeSymbol& symbol : symbols_) {
    examples.push_back(symbol.example);
  }
  return evaluate(size, examples);
}

int64_t Sizes::example(const exported::SymInt& recorded) const {
  return recorded.example ? *recorded.example : example(parse(recorded));
}

std::string Sizes::text(const Expr& size) const {
  return to_string(size, names_of(symbols_));
}

std::string Sizes::text(const Shape& shape) const {
  return to_string(shape, names_of(symbols_));
}

void Sizes::require(const Expr& condition, const std::string& text) {
  if (example(condition) == 0) {
    fail("the example inputs break the condition {}", text);
  }
  const bool known =
      std::ranges::any_of(guards_, [&](const Guard& guard) { return guard.holds == condition; });
  if (!condition.constant() && !known) {
    guards_.push_back({condition, text});
  }
}

void Sizes::require_equal(const Expr& a, const Expr& b) {
  if (a != b) {
    require(is_equal(a, b), fmt::format("{} == {}", text(a), text(b)));
  }
}

void Sizes::require_at_most(const Expr& a, const Expr& b) {
  if (!provably_less_equal(a, b)) {
    require(1 - is_less(b, a), fmt::format("{} <= {}", text(a), text(b)));
  }
}

bool Sizes::decide_is_one(const Expr& size) {
  if (example(size) == 1) {
    require_equal(size, 1);
    return true;
  }
  require(1 - is_equal(size, 1), fmt::format("{} != 1", text(size)));
  return false;
}

ir::Value Sizes::conform(const ir::Value& x, const Shape& shape) {
  if (x.shape() == shape) {
    return x;
  }
  if (x.rank() != std::ssize(shape)) {
    fail("expected the shape {}, but got {}", text(shape), text(x.shape()));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    require_equal(x.size(axis), shape[axis]);
  }
  return ir::reindex(x, shape, coordinates_of(shape));
}

Shape Sizes::broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    Expr& size = result[skipped + axis];
    const Expr& other = shorter[axis];
    if (size == other || other == 1) {
      continue;
    }
    // Of two forms of one size, keep the simpler, so that forms do not grow from layer to layer.
    const bool stretches = example(size) == 1 && (size == 1 || example(other) != 1);
    const bool simpler = example(size) == example(other) && to_string(other).size() < to_string(size).size();
    if (stretches || simpler) {
      size = other;
    }
  }
  return result;
}

ir::Value Sizes::align(const ir::Value& x, const Shape& shape) {
  if (x.rank() > std::ssize(shape)) {
    fail("the shape {} does not broadcast to {}", text(x.shape()), text(shape));
  }
  Shape aligned(shape.end() - x.rank(), shape.end());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& size = x.size(axis);
    if (size == 1 || (example(size) == 1 && example(aligned[axis]) != 1)) {
      aligned[axis] = 1;
    }
  }
  return conform(x, aligned);
}

ir::Value Sizes::broadcast(const ir::Value& x, const Shape& shape) {
  return ir::broadcast(align(x, shape), shape);
}

}  // namespace castiron::aten
