#include "runtime/stage_cache.h"

#include <set>

#include "runtime/program_fields.h"
#include "runtime/sizes.h"

namespace castiron {
namespace {

using namespace format;

/// Walks the engine format, which has every expression that a plan holds.
template <class T>
void collect_symbols(const T& value, std::set<int>& symbols) {
  if constexpr (std::is_same_v<T, Expr>) {
    const std::vector<int> ids = symbols_in(value, Atom::Kind::Size);
    symbols.insert(ids.begin(), ids.end());
  } else if constexpr (kIsA<T, std::optional>) {
    if (value) {
      collect_symbols(*value, symbols);
    }
  } else if constexpr (kIsA<T, std::variant>) {
    std::visit([&](const auto& held) { collect_symbols(held, symbols); }, value);
  } else if constexpr (kIsA<T, std::vector>) {
    for (const auto& element : value) {
      collect_symbols(element, symbols);
    }
  } else if constexpr (Record<T>) {
    std::apply([&](auto... field) { (collect_symbols(value.*field.member, symbols), ...); }, fields(value));
  }
}

}  // namespace

StageCache::StageCache(const EngineState& engine, const std::vector<Plan>& plans,
                       std::vector<Shape> output_shapes)
    : engine_(&engine), plans_(plans), output_shapes_(std::move(output_shapes)) {
  std::set<int> symbols;
  collect_symbols(plans, symbols);
  collect_symbols(output_shapes_, symbols);
  symbols_.assign(symbols.begin(), symbols.end());
}

BoundStage& StageCache::at(std::span<const int64_t> sizes) {
  key_.clear();
  for (const int symbol : symbols_) {
    key_.push_back(sizes[symbol]);
  }
  if (BoundStage* known = bound_.find(key_); known != nullptr && !known->plan.is_stale()) {
    return *known;
  }
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(output_shapes_.size());
  for (const Shape& shape : output_shapes_) {
    shapes.push_back(evaluate_each(shape, sizes));
  }
  return bound_.put(key_, {std::move(shapes), ReadyPlan(*engine_, choose_plan(plans_, sizes), sizes)});
}

}  // namespace castiron
