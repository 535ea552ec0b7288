// What the portable source of a routine is written against. See ir/routine.h.
//
// A routine is a function `name(call, item)`. `call` has a Tensor or Uniform for each input and result, and a
// static member for each option. One team runs each item: a thread on the CPU, a warp on a GPU. All its
// members take the same path, and share out the columns of a row. A target's header says how they cooperate.
#pragma once

#ifdef __CUDACC__
#include "cuda/kernels/team.cuh"
#else
#include "cpu/kernels/team.h"
#endif

template <class T>
struct WithoutConst {
  using Type = T;
};

template <class T>
struct WithoutConst<const T> {
  using Type = T;
};

/// Dense and row-major. `kStaticWidth` is the size of the last axis, or -1 if that varies.
template <class T, int kRank, Int64 kStaticWidth>
struct Tensor {
  using Element = typename WithoutConst<T>::Type;
  using Number = decltype(widen(Element{}));
  static constexpr Int64 kWidth = kStaticWidth;

  T* data;
  Int64 sizes[kRank];

  /// Coordinates that are left out at the end are 0.
  template <class... Coordinates>
  T* address(Coordinates... coordinates) const {
    const Int64 given[kRank] = {static_cast<Int64>(coordinates)...};
    Int64 position = given[0];
#pragma unroll
    for (int axis = 1; axis < kRank; ++axis) {
      position = position * sizes[axis] + given[axis];
    }
    return data + position;
  }

  template <class... Coordinates>
  Number at(Coordinates... coordinates) const {
    return widen(*address(coordinates...));
  }

  /// For a value that the whole team has. One member stores it.
  template <class... Coordinates>
  void set_once(Number value, Coordinates... coordinates) const {
    if (team_lane() == 0) {
      *address(coordinates...) = narrow<Element>(value);
    }
  }
};

/// An input that is the same everywhere.
template <class T>
struct Uniform {
  T value;

  template <class... Coordinates>
  T at(Coordinates... /*coordinates*/) const {
    return value;
  }
};

template <class T>
T clamp(T value, T low, T high) {
  return op::minimum(op::maximum(value, low), high);
}

constexpr Int64 divide_rounding_up(Int64 a, Int64 b) {
  return (a + b - 1) / b;
}

/// The first position in [low, high) at which the ascending `sorted` exceeds `value`, or else `high`.
template <class Sorted>
Int64 first_above(const Sorted& sorted, Int64 low, Int64 high, Int64 value) {
  while (low < high) {
    const Int64 middle = (low + high) >> 1;
    if (sorted.at(middle) <= value) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// Shares [first, end) among the team.
template <class Visit>
void share_out(Int64 first, Int64 end, Visit visit) {
  for (Int64 position = first + team_lane(); position < end; position += kTeamSize) {
    visit(position);
  }
}

/// A row of numbers, spread over a team's registers.
template <class Number, Int64 kWidth>
struct Row {
  static_assert(kWidth > 0);
  static constexpr int kSlots = divide_rounding_up(kWidth, kTeamSize);

  Number slots[kSlots];  ///< Zero beyond the row.

  Row() : slots{} {}

  template <class T>
  explicit Row(const T* from) {
    slots[kSlots - 1] = 0;
    each([&](int slot, int column) { slots[slot] = widen(from[column]); });
  }

  /// Calls `visit(slot, column)` for this member's columns.
  template <class Visit>
  static void each(Visit visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int column = slot * kTeamSize + team_lane();
      if (kWidth % kTeamSize == 0 || column < kWidth) {
        visit(slot, column);
      }
    }
  }

  template <class T>
  void store(T* to) const {
    each([&](int slot, int column) { to[column] = narrow<T>(slots[slot]); });
  }

  /// With the first columns of `other`.
  template <Int64 kOtherWidth>
  Number dot(const Row<Number, kOtherWidth>& other) const {
    static_assert(kWidth <= kOtherWidth);
    return team_sum(own_sum<Number>(kSlots, [&](Int64 slot) { return slots[slot] * other.slots[slot]; }));
  }

  void scale(Number factor) {
    each([&](int slot, int) { slots[slot] *= factor; });
  }

  /// Adds `factor` times `other`, in the columns that both have.
  template <Int64 kOtherWidth>
  void add(Number factor, const Row<Number, kOtherWidth>& other) {
    Row<Number, (kWidth < kOtherWidth ? kWidth : kOtherWidth)>::each(
        [&](int slot, int) { slots[slot] += factor * other.slots[slot]; });
  }
};

/// The type for a row of the tensor `T`.
template <class T>
using RowOf = Row<typename T::Number, T::kWidth>;

template <class T, class... Coordinates>
RowOf<T> row_at(const T& tensor, Coordinates... coordinates) {
  return RowOf<T>(tensor.address(coordinates...));
}
