// Which keys belong with each query, where the batch and the tokens are one axis.
#pragma once

#include "import/aten/formulas.h"

namespace castiron::aten {

/// For each query, as int64.
struct Segments {
  Value segment;
  Value position;  ///< Within its segment.
  Value first_key;
  Value key_count;
  Expr count;
};

Segments segments_of_batch(const Expr& batch, const Expr& queries, const Expr& keys);

/// Reads `cu_seqlens_q` and `cu_seqlens_k`. A query outside all segments has no keys. Keys beyond `keys` are
/// a fault.
Segments packed_segments(const Call& call, const Expr& queries, const Expr& keys);

}  // namespace castiron::aten
