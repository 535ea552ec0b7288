// A scan by one thread, which both targets run. Include it after a prelude.
#pragma once

#include "codegen/prelude/ops.h"

template <class Stored, class Index, class Element, class Total, class Combine>
void scan_row_alone(Stored* result, Index length, Element element, Total total, Combine combine) {
  for (Index column = 0; column < length; ++column) {
    total = combine(total, static_cast<Total>(element(column)));
    result[column] = narrow<Stored>(total);
  }
}
