#include "import/fused/segments.h"

#include "import/aten/layers.h"
#include "import/fused/groups.h"
#include "import/fused/slots.h"

namespace castiron::aten {

Segments segments_of_batch(const Expr& batch, const Expr& queries, const Expr& keys) {
  const Shape shape{batch, queries};
  const Value segment = flattened(positions_along(shape, 0));
  return {segment, flattened(positions_along(shape, 1)), segment * ir::iota(keys),
          ir::iota(keys, segment.shape()), batch};
}

Segments packed_segments(const Call& call, const Expr& queries, const Expr& keys) {
  const Value query_starts = as_int64(flattened(call.value("cu_seqlens_q")));
  const Expr count = query_starts.size(0) - 1;
  call.sizes().require_at_most(1, count);
  const Value key_starts = call.sizes().conform(call.value("cu_seqlens_k"), query_starts.shape());

  const Value query = counting(queries);
  const Value begun = sum_along(as_int64(less_equal(query_starts, as_column(query))), 1);
  const Value segment = clamp_between(begun - 1, ir::iota(0), ir::iota(count - 1));
  const Value first_key = ir::checked_index(lookup(key_starts, segment), keys + 1);
  const Value end_key = ir::checked_index(lookup(key_starts, segment + 1), keys + 1);
  const Value key_count = ir::checked_index(end_key - first_key, keys + 1);
  return {segment, query - lookup(query_starts, segment), first_key,
          where(equal(segment, begun - 1), key_count, ir::iota(0)), count};
}

}  // namespace castiron::aten
