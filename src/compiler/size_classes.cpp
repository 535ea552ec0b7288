#include "compiler/size_classes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/switches.h"

namespace castiron {
namespace {

struct RowClass {
  int64_t most;
  int64_t typical;
};

// Bound by latency; about one wave of large tiles; bound by arithmetic.
constexpr std::array<RowClass, 3> kRowClasses{{{256, 128}, {2048, 1024}, {Range::kHighest, 8192}}};

std::vector<int64_t> scaled_example(const std::vector<SizeSymbol>& symbols, double scale) {
  std::vector<int64_t> sizes;
  for (const SizeSymbol& symbol : symbols) {
    const int64_t size = std::llround(static_cast<double>(symbol.example) * scale);
    sizes.push_back(std::clamp(size, symbol.range.lower, symbol.range.upper));
  }
  return sizes;
}

// The largest multiple of the example, within the ranges, that has no more than `typical` rows.
std::vector<int64_t> sizes_with_rows(const std::vector<SizeSymbol>& symbols, const Expr& rows,
                                     int64_t typical) {
  constexpr int kStepsInOctave = 16;
  constexpr int kOctaves = 14;
  std::vector<int64_t> sizes = scaled_example(symbols, 0);
  for (int step = -kOctaves * kStepsInOctave; step < kOctaves * kStepsInOctave; ++step) {
    std::vector<int64_t> larger =
        scaled_example(symbols, std::exp2(static_cast<double>(step) / kStepsInOctave));
    if (evaluate(rows, larger) > typical) {
      break;
    }
    sizes = std::move(larger);
  }
  return sizes;
}

}  // namespace

std::vector<SizeClass> size_classes(const ir::Graph& graph, const std::vector<SizeSymbol>& symbols) {
  const std::vector<int64_t> example = scaled_example(symbols, 1);
  Expr rows = 1;
  int64_t most_work = 0;
  for (const ir::Value& node : ir::sorted_nodes(graph)) {
    const auto* matmul = node.as<ir::Matmul>();
    if (matmul != nullptr && matmul->fused) {
      const int64_t work = evaluate(element_count(node.shape()) * node.input(0).size(2), example);
      rows = work > most_work ? node.size(0) * node.size(1) : rows;
      most_work = std::max(most_work, work);
    }
  }
  if (rows.constant() || !enabled("size-classes")) {
    return {{1, example}};
  }

  std::vector<SizeClass> classes;
  for (const RowClass& row_class : kRowClasses) {
    if (provably_less(row_class.most, rows)) {
      continue;
    }
    const bool is_last = provably_less_equal(rows, row_class.most);
    classes.push_back(
        {is_last ? 1 : is_less(rows, row_class.most + 1), sizes_with_rows(symbols, rows, row_class.typical)});
    if (is_last) {
      break;
    }
  }
  return classes;
}

}  // namespace castiron
