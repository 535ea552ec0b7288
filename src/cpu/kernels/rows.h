// Scans and sorts of one row, by one thread.
#pragma once

#include "cpu/kernels/prelude.h"
// The order matters: these need the prelude.
#include "codegen/prelude/scanning.h"
#include "codegen/prelude/sorting.h"

template <bool kDescending, bool kPacks, class Element>
void argsort_row(Int64* result, Index length, Element element) {
  const RowOrder<kDescending, kPacks, Element> order{element};
  auto* const items = reinterpret_cast<UInt64*>(result);
  for (Index column = 0; column < length; ++column) {
    items[column] = order.item(column);
  }
  for_each_sorting_stage(length, [&](Index half, bool mirrored) {
    for (Index middle = half; middle < length; middle += 2 * half) {
      const Index pairs = op::minimum(half, length - middle);
      for (Index pair = 0; pair < pairs; ++pair) {
        order.arrange(items[mirrored ? middle - 1 - pair : middle - half + pair], items[middle + pair]);
      }
    }
  });
  for (Index column = 0; column < length; ++column) {
    items[column] = order.column_of(items[column]);
  }
}
