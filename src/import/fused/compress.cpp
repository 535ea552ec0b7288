// The compressor, which pools each group of tokens into one row.
#include <algorithm>

#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/fused.h"
#include "import/fused/slots.h"

namespace castiron::aten {
namespace {

constexpr int64_t kSpanTokens = 32;

/// The row at which each segment starts. Prefix sums that fall are a fault.
Value row_starts_of(const Value& ends, const Expr& tokens, int64_t ratio) {
  const Value starts = ir::reindex(ends, ends.shape(), {max(coordinates_of(ends.shape())[0] - 1, 0)});
  return ir::scan(ReduceOp::Sum, ir::checked_index(ends - starts, tokens + 1) / ir::iota(ratio), 0);
}

struct Compressor {
  Value kv;
  Value ape;
  int64_t overlap;
  std::vector<ir::RoutineInput> inputs;

  explicit Compressor(const Call& call)
      : kv(with_static_width("kv", call.value("kv"))), ape(call.value("ape")), overlap(call.integer("coff")) {
    if (kv.rank() != 2 || ape.rank() != 2 || !provably_less(0, ape.size(0)) || !is_static(ape.shape()) ||
        (overlap != 1 && overlap != 2) || !provably_divisible(kv.size(1), overlap)) {
      fail("expected kv[tokens, coff * channels] and a static ape[ratio, coff * channels], with coff 1 or 2");
    }
    Sizes& sizes = call.sizes();
    const Value bounds = flattened(call.value("cu_seqlens"));
    sizes.require_at_most(1, bounds.size(0));
    const Value token_starts = ir::checked_index(bounds, kv.size(0) + 1);
    inputs = {{"kv", kv},
              {"score", ir::convert(sizes.conform(call.value("score"), kv.shape()), kv.dtype())},
              {"ape", ir::convert(sizes.conform(ape, {ratio(), kv.size(1)}), compute_type(kv.dtype()))},
              {"bounds", bounds},  // For a back end's kernel that works out the starts itself.
              {"token_starts", token_starts},
              {"row_starts", row_starts_of(token_starts, kv.size(0), ratio())}};
  }

  int64_t ratio() const { return ape.size(0).offset(); }
  int64_t channels() const { return kv.size(1).offset() / overlap; }

  int64_t tile_width() const {
    constexpr int64_t kWidestTile = 128;
    int64_t width = std::min(channels(), kWidestTile);
    while (channels() % width != 0) {
      --width;
    }
    return width;
  }

  ir::RoutineCall routine(const std::string& name, const Expr& tiled_rows) const {
    constexpr int kOperationsPerElement = 8;
    return {.header = "compress.h",
            .name = name,
            .results = {},
            .options = {{"kRatio", ratio()},
                        {"kOverlap", overlap},
                        {"kTileWidth", tile_width()},
                        {"kSpanTokens", kSpanTokens}},
            .items = tiled_rows * (channels() / tile_width()),
            .operations = element_count(kv.shape()) * kOperationsPerElement};
  }
};

Value compress(const Call& call) {
  const Compressor compressor(call);
  const Expr rows = call.size("total_comp");
  call.sizes().require_at_most(0, rows);
  call.sizes().require(is_less(min(rows, 1) * compressor.ratio(), compressor.kv.size(0) + 1),
                       "kv has at least `ratio` tokens, unless total_comp is 0");
  ir::RoutineCall routine = compressor.routine("compress", rows);
  routine.results = {{"out", compressor.kv.dtype(), {rows, compressor.channels()}}};
  return ir::call_routine(routine, compressor.inputs).front();
}

/// The gradient of `ape` is summed in parts, as [outer, inner]: short sums, which unroll.
Shape part_counts(const Compressor& compressor, const Expr& rows) {
  // As many sums as a large GPU's threads hold in registers. Fewer threads fit where a window is short.
  const int64_t sums = int64_t{132} * (compressor.ratio() * compressor.overlap <= 96 ? 384 : 512) * 32;
  constexpr int64_t kLongestSum = 64;
  const int64_t parts = std::clamp<int64_t>(
      std::min(sums / element_count(compressor.ape.shape()).offset(), range_of(rows).upper), 1,
      kLongestSum * kLongestSum);
  const int64_t outer = (parts + kLongestSum - 1) / kLongestSum;
  return {outer, parts / outer};
}

std::vector<Value> compress_backward(const Call& call) {
  Compressor compressor(call);
  const Value& kv = compressor.kv;
  const Value given = call.value("grad_out");
  require_rank("grad_out", given.rank(), 2);
  const Value grad_out = call.sizes().conform(given, {given.size(0), compressor.channels()});
  compressor.inputs.push_back({"grad_out", ir::convert(grad_out, kv.dtype())});

  const Shape parts = part_counts(compressor, grad_out.size(0));
  const Shape ape_shape{compressor.ratio(), kv.size(1)};
  ir::RoutineCall routine = compressor.routine("compress_backward", element_count(parts));
  routine.items = routine.items + ceil_div(kv.size(0), kSpanTokens);
  routine.results = {
      {"grad_kv", kv.dtype(), kv.shape()},
      {"grad_score", kv.dtype(), kv.shape()},
      {"grad_ape_parts", compute_type(kv.dtype()), splice(ape_shape, 0, 0, {element_count(parts)})}};
  const std::vector<Value> results = ir::call_routine(routine, compressor.inputs);

  const Value by_outer = sum_along(ir::reshape(results[2], splice(ape_shape, 0, 0, parts)), 1);
  const Value grad_ape = parts[0] == 1 ? without_axis(by_outer, 0) : sum_along(ir::stored(by_outer), 0);
  return {results[0], results[1], ir::convert(grad_ape, compressor.ape.dtype())};
}

}  // namespace

void define_compressor(Operators& ops) {
  ops.define({"torch.ops.castiron.compress.default"}, compress);
  ops.define({"torch.ops.castiron.compress_backward.default"}, compress_backward);
}

}  // namespace castiron::aten
