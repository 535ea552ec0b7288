// What the lowerings of the sparse operators share. Each query has a row of slots that name keys.
#pragma once

#include "import/aten/formulas.h"
#include "ir/routine.h"

namespace castiron::aten {

Value as_int64(const Value& x);
Value clamp_between(const Value& x, const Value& low, const Value& high);
/// `x` with an axis of size 1 after its last.
Value as_column(const Value& x);

/// `x`, whose last axis a routine keeps in registers. Fails unless its size is static.
Value with_static_width(std::string_view name, const Value& x);

/// Whether each slot of `indices` is among the first `lengths` of its row, and holds one of [0, count).
/// `lengths` lacks the last axis, and may be null. `count` broadcasts.
Value is_filled(const Value& indices, const Value& lengths, const Value& count);

/// As int32: `keys` where `filled`, and -1 elsewhere.
Value keys_or_none(const Value& filled, const Value& keys);

/// For keys[queries, slots], as int32: how many slots each query has up to its last that is filled.
Value slot_counts_of(const Value& keys);

/// `call`, with the items of codegen/routines/head_sums.h.
ir::RoutineCall in_pieces(ir::RoutineCall call, const Expr& queries, const Expr& columns);

/// For each key, the slots that hold it, in order. This is how a gradient is summed without atomics.
struct InverseIndex {
  Value starts;  ///< Key `i` has `slots[starts[i]]` up to `slots[starts[i + 1]]`.
  Value slots;   ///< Row-major positions, and then spare room.
};

/// `keys` holds int32 values from -1, which is none, to `key_count - 1`.
InverseIndex invert(const Value& keys, const Expr& key_count);

}  // namespace castiron::aten
