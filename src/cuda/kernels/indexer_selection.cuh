// The second half of the indexer's kernels that score and select.
#pragma once

#include "codegen/routines/indexer.h"
#include "cuda/kernels/top_k.cuh"

/// Selects for `count` queries, whose scores the Selector's threads have stored from `first_row` on.
template <class RowSelector, class Call>
__forceinline__ void select_rows(const Call& call, typename RowSelector::Memory& memory, Int64 first_query,
                                 Int64 first_row, int count) {
  RowSelector::synchronize();
#pragma unroll 1
  for (int own = 0; own < count; ++own) {
    RowSelector{memory}.select(selection_among_scores(call, first_query + own, first_row + own));
    RowSelector::synchronize();
  }
}
