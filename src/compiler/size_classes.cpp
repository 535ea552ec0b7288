#include "compiler/size_classes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/switches.h"

namespace castiron {
namespace {

using Sizes = std::vector<int64_t>;

// Up to about a wave of tiles, the row count decides how sums are split and what is fused. Beyond that only
// the tiles change, which one plan's steps can see to.
constexpr std::array<int64_t, 7> kClassEnds{16, 64, 128, 256, 512, 1024, 1408};
// Past this, the best tiles no longer change.
constexpr int64_t kManyRows = 32768;

// Among those whose rows vary, and at large sizes: at an example of two tokens, the largest product of a
// language model is the one that makes its last token's logits.
Expr rows_of_largest_product(const ir::Graph& graph, const std::vector<SizeSymbol>& symbols) {
  constexpr int64_t kLargeSize = 512;
  Sizes large;
  for (const SizeSymbol& symbol : symbols) {
    large.push_back(std::clamp(std::max(symbol.example, kLargeSize), symbol.range.lower, symbol.range.upper));
  }

  Expr largest_rows = 1;
  double most_work = 0;
  for (const ir::Value& node : ir::sorted_nodes(graph)) {
    const auto* matmul = node.as<ir::Matmul>();
    const bool is_convolution = node.as<ir::Convolution>() != nullptr;
    if (!is_convolution && (matmul == nullptr || !matmul->fused)) {
      continue;
    }
    const Expr rows = element_count(std::span(node.shape()).first(node.rank() - 1));
    const Expr weights = element_count(std::span(node.input(1).shape()).subspan(is_convolution ? 0 : 1));
    const double work =
        static_cast<double>(evaluate(rows, large)) * static_cast<double>(evaluate(weights, large));
    if (!rows.constant() && work > most_work) {
      largest_rows = rows;
      most_work = work;
    }
  }
  return largest_rows;
}

// Finds sizes that give a wanted number of rows, in about the proportions of the export's example.
class RowSampler {
 public:
  RowSampler(const std::vector<SizeSymbol>& symbols, Sizes example, Expr rows)
      : symbols_(symbols),
        example_(std::move(example)),
        rows_(std::move(rows)),
        varying_(symbols_in(rows_, Atom::Kind::Size)) {}

  /// With as many rows as can be had up to `most`, or else the fewest.
  Sizes up_to(int64_t most) const {
    constexpr int kStepsInOctave = 8;
    constexpr int kOctaves = 15;
    Sizes sizes = scaled(0);
    for (int step = -kOctaves * kStepsInOctave; step <= kOctaves * kStepsInOctave; ++step) {
      Sizes larger = scaled(std::exp2(static_cast<double>(step) / kStepsInOctave));
      if (rows_at(larger) > most) {
        return closest_below(larger, most, sizes);
      }
      sizes = std::move(larger);
    }
    return sizes;
  }

  int64_t rows_at(const Sizes& sizes) const { return evaluate(rows_, sizes); }

 private:
  Sizes scaled(double scale) const {
    Sizes sizes = example_;
    for (const int symbol : varying_) {
      const int64_t size = std::max<int64_t>(std::llround(static_cast<double>(sizes[symbol]) * scale), 1);
      sizes[symbol] = std::clamp(size, symbols_[symbol].range.lower, symbols_[symbol].range.upper);
    }
    return sizes;
  }

  // Tries shrinking each symbol of `too_large` alone, to come closer to `most` than `best` does.
  Sizes closest_below(const Sizes& too_large, int64_t most, Sizes best) const {
    for (const int symbol : varying_) {
      Sizes sizes = too_large;
      while (rows_at(sizes) > most && sizes[symbol] > std::max<int64_t>(symbols_[symbol].range.lower, 1)) {
        --sizes[symbol];
      }
      if (rows_at(sizes) <= most && rows_at(sizes) > rows_at(best)) {
        best = sizes;
      }
    }
    return best;
  }

  const std::vector<SizeSymbol>& symbols_;
  Sizes example_;
  Expr rows_;
  std::vector<int> varying_;
};

// Ascending, and close enough to see each wave of tiles fill up. Tiles come in multiples of 64 rows.
std::vector<int64_t> sampled_row_counts(int64_t most) {
  constexpr int64_t kTileRows = 64;
  constexpr int64_t kSamplesInOctave = 32;
  std::vector<int64_t> counts{kClassEnds.front()};
  for (int64_t count = kTileRows; counts.back() < most;) {
    counts.push_back(count);
    const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count)));
    count += std::max(kTileRows, octave / kSamplesInOctave);
  }
  return counts;
}

}  // namespace

std::vector<SizeClass> size_classes(const ir::Graph& graph, const std::vector<SizeSymbol>& symbols) {
  Sizes example;
  for (const SizeSymbol& symbol : symbols) {
    example.push_back(std::clamp(symbol.example, symbol.range.lower, symbol.range.upper));
  }
  const Expr rows = rows_of_largest_product(graph, symbols);
  if (rows.constant() || !enabled("size-classes")) {
    return {{1, example, {}}};
  }

  const RowSampler sampler(symbols, example, rows);
  const int64_t most = std::min(range_of(rows).upper, std::max(kManyRows, sampler.rows_at(example)));
  const std::vector<int64_t> counts = sampled_row_counts(most);
  std::vector<SizeClass> classes;
  std::vector<Sizes> samples;
  int64_t sampled_rows = 0;
  for (const int64_t count : counts) {
    Sizes sizes = sampler.up_to(count);
    if (sampler.rows_at(sizes) > sampled_rows && sampler.rows_at(sizes) <= count) {
      sampled_rows = sampler.rows_at(sizes);
      samples.push_back(std::move(sizes));
    }
    const bool ends_class = count == counts.back() || std::ranges::count(kClassEnds, count) > 0;
    if (ends_class && !samples.empty()) {
      classes.push_back({is_less(rows, count + 1), samples.back(), samples});
      samples.clear();
    }
  }
  if (classes.empty()) {
    return {{1, example, {}}};
  }
  classes.back().condition = 1;
  return classes;
}

}  // namespace castiron
