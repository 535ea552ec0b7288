// Selects the greatest elements of each row without sorting it.
#pragma once

#include "ir/graph.h"

namespace castiron::aten {

struct TopK {
  ir::Value indices;  ///< Ascending int32, then -1 if the row has fewer than k.
  ir::Value values;   ///< Likewise padded with -inf.
};

struct TopKOptions {
  /// How much of each row counts, if not all. `next_n` rows share an entry: the last of them has that length,
  /// and each before it one less.
  ir::Value lengths = {};
  int64_t next_n = 1;
  bool prefers_higher = false;  ///< Which columns win a tie.
};

/// `rows` is a matrix of floats, narrower than 2^31. NaN is the greatest, and +0 is greater than -0.
TopK top_k(const ir::Value& rows, const Expr& k, const TopKOptions& options = {});

}  // namespace castiron::aten
