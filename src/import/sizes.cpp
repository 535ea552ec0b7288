#include "import/sizes.h"

#include <algorithm>

#include "base/error.h"
#include "import/recorder.h"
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

/// Stands for data in an example: large enough not to be mistaken for 1 after a division or two.
constexpr int64_t kInventedExample = 64;

/// The symbol's name, if `recorded` is nothing but a symbol.
std::optional<std::string> lone_symbol(const exported::SymInt& recorded) {
  constexpr std::string_view kOpening = "Symbol('";
  if (!recorded.text.starts_with(kOpening)) {
    return std::nullopt;
  }
  return recorded.text.substr(kOpening.size(), recorded.text.find('\'', kOpening.size()) - kOpening.size());
}

}  // namespace

Sizes::Symbol Sizes::new_symbol(Range range, std::optional<int64_t> example) {
  std::string name = recorder_->label();
  for (int number = 2; std::ranges::count(symbols_, name, &SizeSymbol::name) > 0; ++number) {
    name = fmt::format("{}#{}", recorder_->label(), number);
  }
  const int64_t typical = std::clamp(example.value_or(kInventedExample), range.lower, range.upper);
  const auto id = static_cast<int>(symbols_.size());
  symbols_.push_back({.name = name, .range = range, .example = typical, .from_data = true});
  return {id, Expr::size(id, range)};
}

bool Sizes::depends_on_data(const Expr& size) const {
  return std::ranges::any_of(symbols_in(size, Atom::Kind::Size),
                             [&](int id) { return symbols_[id].from_data; });
}

void Sizes::learn(const exported::SymInt& recorded, const Expr& size) {
  if (const std::optional<std::string> name = lone_symbol(recorded)) {
    by_exported_name_.emplace(*name, size);
  }
}

Range Sizes::recorded_range(const exported::SymInt& recorded) const {
  // Export writes some missing bounds as numbers just short of the limits of int64.
  constexpr int64_t kNoBound = int64_t{1} << 62;
  const auto bounds = exported_ranges_->find(lone_symbol(recorded).value_or(""));
  Range range;
  if (bounds != exported_ranges_->end()) {
    const int64_t lower = bounds->second.lower.value_or(Range::kLowest);
    const int64_t upper = bounds->second.upper.value_or(Range::kHighest);
    range = {lower > -kNoBound ? lower : Range::kLowest, upper < kNoBound ? upper : Range::kHighest};
  }
  if (range.lower > range.upper) {
    fail("the size {} has an empty range", recorded.text);
  }
  return range;
}

Expr Sizes::symbol_named(std::string_view name) const {
  const auto symbol = by_exported_name_.find(name);
  if (symbol == by_exported_name_.end()) {
    fail("the size '{}' is neither a size of an input nor the result of an earlier node", name);
  }
  return symbol->second;
}

std::optional<Expr> Sizes::try_parse(const exported::SymInt& recorded) const {
  try {
    return parse(recorded);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Expr Sizes::parse(const exported::SymInt& recorded) const {
  if (recorded.text.empty()) {
    return recorded.example.value_or(0);
  }
  return parse_expr(recorded.text, [this](std::string_view name) { return symbol_named(name); });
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
  if (recorded.example) {
    return *recorded.example;
  }
  // This compares one record with another, so all that matters is that each symbol always gets the same
  // value.
  return example(parse_expr(recorded.text, [this](std::string_view name) {
    const auto symbol = by_exported_name_.find(name);
    return symbol != by_exported_name_.end() && !depends_on_data(symbol->second) ? symbol->second
                                                                                 : Expr(kInventedExample);
  }));
}

std::string Sizes::text(const Expr& size) const {
  return to_string(size, names_of(symbols_));
}

std::string Sizes::text(const Shape& shape) const {
  return to_string(shape, names_of(symbols_));
}

void Sizes::require(const Expr& condition, const std::string& text) {
  if (!condition.constant() && (recorder_->is_nested() || depends_on_data(condition))) {
    recorder_->check({condition, text});
    return;
  }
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

bool Sizes::is_one_in_example(const Expr& size) const {
  return !depends_on_data(size) && example(size) == 1;
}

bool Sizes::decide_is_one(const Expr& size) {
  if (is_one_in_example(size)) {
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
    const bool stretches = is_one_in_example(size) && (size == 1 || !is_one_in_example(other));
    const bool simpler = is_one_in_example(size) == is_one_in_example(other) &&
                         to_string(other).size() < to_string(size).size();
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
    if (size == 1 || (is_one_in_example(size) && !is_one_in_example(aligned[axis]))) {
      aligned[axis] = 1;
    }
  }
  return conform(x, aligned);
}

ir::Value Sizes::broadcast(const ir::Value& x, const Shape& shape) {
  return ir::broadcast(align(x, shape), shape);
}

}  // namespace castiron::aten
