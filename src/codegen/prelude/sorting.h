// What an argsort compares, and the sorting network that both targets run. Include it after a prelude.
#pragma once

#include "codegen/prelude/types.h"

/// An unsigned number of the same width that orders as `x` does, with NaN last and both zeros equal.
template <class T>
Unsigned<T> sort_key(T x) {
  using Key = Unsigned<T>;
  constexpr Key kTop = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (kIsFloat<T>) {
    // The low bits that a half type lacks stay zero, so that a radix sort can skip them.
    constexpr Key kAboveInfinity = ~(~Key{0} >> 13);
    const Key bits = same_bits<Key>(x);
    const Key size = bits & ~kTop;
    const Key ordered = (bits & kTop) != 0 ? kTop - size : kTop + size;
    return x != x ? kAboveInfinity : ordered;
  } else {
    return static_cast<Key>(x) ^ kTop;
  }
}

/// A row is sorted as one item for each column. An item is the column, and ties go to the lower one. If
/// `kPacks`, the key is held above it, and otherwise it is read again for each comparison.
template <bool kDescending, bool kPacks, class Element>
struct RowOrder {
  static constexpr int kColumnBits = 32;

  Element element;

  auto key(Int64 column) const {
    const auto ascending = sort_key(element(column));
    return kDescending ? ~ascending : ascending;
  }

  UInt64 item(Int64 column) const { return kPacks ? (UInt64{key(column)} << kColumnBits) | column : column; }

  static UInt64 column_of(UInt64 item) { return kPacks ? static_cast<UInt32>(item) : item; }

  void arrange(UInt64& low, UInt64& high) const {
    const UInt64 first = low;
    const UInt64 second = high;
    bool in_order = first < second;
    if constexpr (!kPacks) {
      in_order = key(first) == key(second) ? in_order : key(first) < key(second);
    }
    low = in_order ? first : second;
    high = in_order ? second : first;
  }
};

/// The stages of a bitonic network. `stage(half, mirrored)` must arrange each item in the first half of every
/// run of `2 * half` with its partner in the second: the one at the same offset, or at the mirrored offset.
/// Lesser items always move down, so a partner beyond the row can be left out, and no padding is needed.
template <class Count, class Stage>
void for_each_sorting_stage(Count length, Stage stage) {
  for (Count sorted = 1; sorted < length; sorted *= 2) {
    stage(sorted, true);
    for (Count half = sorted / 2; half > 0; half /= 2) {
      stage(half, false);
    }
  }
}
