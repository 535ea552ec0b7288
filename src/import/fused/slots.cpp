#include "import/fused/slots.h"

#include "base/error.h"
#include "import/aten/layers.h"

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

// A stable counting sort. The slots are cut into chunks, which are counted side by side.
InverseIndex invert(const Value& keys, const Expr& key_count) {
  constexpr int64_t kShortestChunk = 1024;
  constexpr int64_t kMostChunks = 1024;
  constexpr int64_t kMostCountsPerSlot = 2;

  const Expr length = element_count(keys.shape());
  const Expr buckets = key_count + 1;  // The last takes the empty slots.
  if (length == 0) {
    return {ir::constant(0.0, DType::Int64, {buckets}), ir::constant(0.0, DType::Int64, {0})};
  }
  const Expr chunks = max(min(min(ceil_div(length, kShortestChunk), kMostChunks),
                              floor_div(length * kMostCountsPerSlot, buckets)),
                          1);
  const DType count_type = provably_less(length, int64_t{1} << 31) ? DType::Int32 : DType::Int64;

  const Value flat = as_int64(flattened(keys));
  const Value bucket = where(is_negative(flat), ir::iota(key_count), flat);
  const std::vector<Value> counted = ir::call_routine(
      {.header = "inverse_index.h",
       .name = "count_keys",
       .results = {{"counts", count_type, {buckets, chunks}}, {"ranks", count_type, {length}}},
       .items = chunks,
       .operations = length + buckets * chunks},
      {{"keys", ir::cast(bucket, DType::Int32)}});
  const Value& counts = counted[0];
  const Value up_to_chunk = ir::scan(ReduceOp::Sum, counts, 1);
  const Value totals = as_int64(ir::reshape(ir::slice(up_to_chunk, 1, chunks - 1, 1), {buckets}));
  const Value starts = ir::scan(ReduceOp::Sum, ir::pad(totals, 0, 1, -1, constant_like(totals, 0)), 0);

  const Shape shape{length};
  const Expr chunk = floor_div(coordinates_of(shape)[0], max(ceil_div(length, chunks), 1));
  const Value in_earlier_chunks =
      ir::gather(up_to_chunk, shape, {bucket, chunk}) - ir::gather(counts, shape, {bucket, chunk});
  const Value places = ir::gather(starts, shape, {bucket}) + as_int64(in_earlier_chunks + counted[1]);
  // The places are a permutation, which the builder could not prove.
  const ir::Scatter to_places{.index = {Expr::variable(1, max(length, 2))}, .combine = std::nullopt};
  return {starts, Value(to_places, DType::Int64, shape,
                        {ir::constant(0.0, DType::Int64, shape), positions_along(shape, 0), places})};
}

Value mean_weight_gradients(const Value& grad_out, const Value& out) {
  return sum_along(ir::widen(grad_out) * ir::widen(out), out.rank() - 1);
}

}  // namespace castiron::aten
