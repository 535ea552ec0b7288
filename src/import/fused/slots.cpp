#include "import/fused/slots.h"

#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/groups.h"

namespace castiron::aten {

Value as_int64(const Value& x) {
  return ir::cast(x, DType::Int64);
}

Value clamp_between(const Value& x, const Value& low, const Value& high) {
  return minimum(maximum(x, low), high);
}

Value as_column(const Value& x) {
  return ir::reshape(x, splice(x.shape(), x.rank(), 0, {1}));
}

Value with_static_width(std::string_view name, const Value& x) {
  require_rank(name, x.rank(), 1);
  if (x.size(-1).constant().value_or(0) <= 0) {
    fail("the last axis of '{}' must have a static size of at least 1. Leave it out of dynamic_shapes.",
         name);
  }
  return x;
}

Value is_filled(const Value& indices, const Value& lengths, const Value& count) {
  const Value wide = as_int64(indices);
  Value is_in_range = ~is_negative(wide) & less(wide, count);
  if (!lengths) {
    return is_in_range;
  }
  return is_in_range &
         less(positions_along(indices.shape(), indices.rank() - 1), as_column(as_int64(lengths)));
}

Value keys_or_none(const Value& filled, const Value& keys) {
  return ir::cast(where(filled, keys, constant_like(keys, -1)), DType::Int32);
}

Value slot_counts_of(const Value& keys) {
  const Value ends = where(is_negative(keys), ir::iota(0), positions_along(keys.shape(), 1) + 1);
  return without_axis(ir::reduce(ReduceOp::Maximum, ir::cast(ends, DType::Int32), {1}), 1);
}

ir::RoutineCall in_pieces(ir::RoutineCall call, const Expr& queries, const Expr& columns) {
  constexpr int64_t kPieceColumns = 256;
  call.items = queries * ceil_div(columns, kPieceColumns);
  call.options.push_back({"kPieceColumns", kPieceColumns});
  return call;
}

// A stable counting sort. The slots are cut into chunks, which are counted side by side.
InverseIndex invert(const Value& keys, const Expr& key_count) {
  constexpr int64_t kShortestChunk = 1024;
  constexpr int64_t kMostChunks = 511;
  constexpr int64_t kMostCountsPerSlot = 2;

  const Expr length = element_count(keys.shape());
  if (length == 0 || key_count == 0) {
    return {ir::constant(0.0, DType::Int64, {key_count + 1}), ir::constant(0.0, DType::Int64, {0})};
  }
  const Expr buckets = max(key_count, 1);
  const Expr most_chunks = min(floor_div(length * kMostCountsPerSlot, buckets), kMostChunks);
  const Expr chunks = max(min(ceil_div(length, kShortestChunk), most_chunks), 1);
  const DType dtype =
      provably_less(length, std::numeric_limits<int32_t>::max()) ? DType::Int32 : DType::Int64;
  const Value zero = ir::constant(0.0, dtype);

  const Value flat = flattened(keys);
  const std::vector<Value> counted =
      ir::call_routine({.header = "inverse_index.h",
                        .name = "count_keys",
                        .results = {{"counts", dtype, {chunks, buckets}}, {"ranks", dtype, {length}}},
                        .items = chunks,
                        .operations = length + buckets * chunks},
                       {{"keys", flat}});
  const Value before_chunk = ir::scan(ReduceOp::Sum, ir::pad(counted[0], 0, 1, 0, zero), 0);
  const Value totals = flattened(ir::slice(before_chunk, 0, chunks, 1));
  const Value starts = sums_before(totals);

  const Shape shape{length};
  const Expr chunk = floor_div(coordinates_of(shape)[0], max(ceil_div(length, chunks), 1));
  const Value key = maximum(flat, constant_like(flat, 0));
  const Value place = lookup(starts, key) + ir::gather(before_chunk, shape, {chunk, key}) + counted[1];

  // If any slot is empty then the last place is spare, and they all write the same there.
  const Value is_empty = is_negative(flat);
  return {starts, moved_to(where(is_empty, zero, ir::cast(counting(length), dtype)),
                           where(is_empty, ir::iota(length - 1), as_int64(place)))};
}

}  // namespace castiron::aten
