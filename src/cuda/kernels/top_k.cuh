// Top-k of one row by many warps, for elements of up to four bytes.
//
// A sample of a long row gives a pivot that somewhat more than k elements reach. One pass lists those in
// shared memory, in order, and a radix select among them gives the result. If they turn out too few or too
// many, the radix select runs on the row itself. So the sample decides only the time, never the result.
#pragma once

#include "codegen/routines/top_k.h"

/// The first kThreads threads of a block work together.
template <class T, int kThreads, int kCapacity>
struct Selector {
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kBinBits = 10;
  static constexpr int kBins = 1 << kBinBits;

  struct Bin {
    int number;
    int above;  ///< The elements in higher bins.
    int count;
  };

  struct Memory {
    UInt32 histogram[kBins];
    UInt32 by_warp[2][kWarpSize];
    Bin found;
    Int32 columns[kCapacity];
    T listed[kCapacity];
  };

  Memory& memory;
  int exchanges = 0;

  __forceinline__ void select(Selection<T> row) {
    if (row.length <= row.k) {
      for (Int64 place = threadIdx.x; place < row.k; place += kThreads) {
        row.choose_or_pad(place);
      }
      return;
    }
    if (row.length > kCapacity && row.k < kCapacity) {
      const int count = list_reaching(row, estimate_pivot(row));
      if (count >= row.k && count <= kCapacity) {
        row.candidates = memory.listed;
        row.columns = memory.columns;
        row.length = count;
      }
    }
    write_chosen(row, radix_select(row));
  }

  static void synchronize() { asm volatile("bar.sync 15, %0;" ::"n"(kThreads) : "memory"); }

 private:
  static int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }

  /// Each warp gives one value, and lane i of every warp gets that of warp i. It synchronizes.
  __forceinline__ UInt32 exchange(UInt32 value) {
    UInt32* by_warp = memory.by_warp[exchanges++ % 2];
    if (team_lane() == 0) {
      by_warp[warp()] = value;
    }
    synchronize();
    return team_lane() < kWarps ? by_warp[team_lane()] : 0;
  }

  __forceinline__ Headcount count_over_warps(int in_own_warp) {
    const auto counts = static_cast<int>(exchange(in_own_warp));
    return {__reduce_add_sync(kWholeWarp, team_lane() < warp() ? counts : 0),
            __reduce_add_sync(kWholeWarp, counts)};
  }

  __forceinline__ UInt32 greatest_of_all(UInt32 value) {
    return __reduce_max_sync(kWholeWarp, exchange(__reduce_max_sync(kWholeWarp, value)));
  }

  template <class Visit>
  static __forceinline__ void for_each_key(const Selection<T>& row, Visit visit) {
#pragma unroll 4
    for (UInt32 column = threadIdx.x; column < static_cast<UInt32>(row.length); column += kThreads) {
      visit(row.key(column));
    }
  }

  /// The bins divide the range in which the cut must lie, so that keys which share their top bits spread out.
  __forceinline__ Cut<UInt32> radix_select(const Selection<T>& row) {
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
      memory.histogram[bin] = 0;
    }
    UInt32 low = ~0U;
    UInt32 high = 0;
    for_each_key(row, [&](UInt32 key) {
      low = op::minimum(low, key);
      high = op::maximum(high, key);
    });
    low = ~greatest_of_all(~low);
    UInt32 span = greatest_of_all(high) - low;

    auto wanted = static_cast<int>(row.k);
#pragma unroll 1
    while (true) {
      const int shift = op::maximum(32 - __clz(static_cast<int>(span)) - kBinBits, 0);
      for_each_key(row, [&](UInt32 key) {
        if (key - low <= span) {
          atomicAdd(&memory.histogram[(key - low) >> shift], 1U);
        }
      });
      synchronize();
      const Bin bin = take_bin_of(wanted);
      const UInt32 skipped = static_cast<UInt32>(bin.number) << shift;
      low += skipped;
      span = op::minimum(span - skipped, (1U << shift) - 1);
      wanted -= bin.above;
      if (shift == 0 || wanted == bin.count) {
        return Cut<UInt32>::of(low, wanted, bin.count, row.prefers_higher);
      }
    }
  }

  /// The bin that holds the element of this rank, counted from 1 at the top. It clears the histogram.
  __forceinline__ Bin take_bin_of(int rank) {
    constexpr int kOwnBins = kBins / kThreads;
    const int top = kBins - 1 - static_cast<int>(threadIdx.x) * kOwnBins;
    int counts[kOwnBins];
    int own = 0;
#pragma unroll
    for (int i = 0; i < kOwnBins; ++i) {
      counts[i] = static_cast<int>(memory.histogram[top - i]);
      memory.histogram[top - i] = 0;
      own += counts[i];
    }
    const int up_to_lane = sum_up_to_lane(own);
    int above =
        count_over_warps(__shfl_sync(kWholeWarp, up_to_lane, kWarpSize - 1)).before + up_to_lane - own;
#pragma unroll
    for (int i = 0; i < kOwnBins; ++i) {
      if (above < rank && rank <= above + counts[i]) {
        memory.found = {top - i, above, counts[i]};
      }
      above += counts[i];
    }
    synchronize();
    return memory.found;
  }

  /// Each warp takes a stretch of the row.
  __forceinline__ void write_chosen(const Selection<T>& row, Cut<UInt32> cut) {
    const Int64 stretch = divide_rounding_up(row.length, kThreads) * kWarpSize;
    const Int64 first = warp() * stretch;
    const Int64 end = op::minimum(first + stretch, row.length);
    int greater = 0;
    int equals = 0;
    share_out(first, end, [&](Int64 column) {
      greater += row.key(column) > cut.key ? 1 : 0;
      equals += row.key(column) == cut.key ? 1 : 0;
    });
    greater = count_over_warps(__reduce_add_sync(kWholeWarp, greater)).before;
    equals = count_over_warps(__reduce_add_sync(kWholeWarp, equals)).before;
    choose_within(row, cut, first, end, greater, equals);
  }

  /// The sample is short runs, one from each stretch of the row.
  __forceinline__ float estimate_pivot(const Selection<T>& row) {
    constexpr int kRun = 8;
    constexpr int kShare = 32;
    constexpr int kSmallestSample = 1024;
    constexpr float kDeviations = 5;  // One row that fails takes as long as a thousand that do not.
    const auto length = static_cast<int>(row.length);
    const int stretch = 1 + (length - 1) / clamp(length / kShare, kSmallestSample, kCapacity);  // In runs.
    const int runs = length / kRun / stretch;

#pragma unroll 4
    for (int i = threadIdx.x; i < runs * kRun; i += kThreads) {
      constexpr UInt32 kGoldenRatio =
          0x9e3779b9;  // Keeps the sample out of step with any period of the data.
      const int within = static_cast<int>(__umulhi(i / kRun * kGoldenRatio, stretch));
      memory.listed[i] = row.candidates[(i / kRun * stretch + within) * kRun + i % kRun];
    }
    synchronize();

    Selection<T> sample = row;
    sample.candidates = memory.listed;
    sample.length = runs * kRun;
    const float expected = __fdividef(static_cast<float>(row.k) * runs * kRun, length);
    const auto margin = static_cast<int>(expected + kDeviations * (expected + 2) * rsqrtf(expected + 2));
    sample.k = op::minimum(margin, runs * kRun);
    return number_of_key(radix_select(sample).key);
  }

  static float number_of_key(UInt32 key) { return __uint_as_float(key >> 31 != 0 ? key ^ 1U << 31 : ~key); }

  static constexpr int kLanes = 4;
  static constexpr int kVectors = 4;
  static constexpr int kWarpColumns = kVectors * kLanes * kWarpSize;
  static constexpr int kTileColumns = kWarps * kWarpColumns;
  using Elements = Vector<T, kLanes>;

  /// A thread's vectors lie a warp's width apart. Elements outside the row are -inf.
  static __forceinline__ void load_vectors(const Selection<T>& row, Int64 first,
                                           Elements (&vectors)[kVectors]) {
    const bool is_inside = first >= 0 && first + (kVectors - 1) * kLanes * kWarpSize + kLanes <= row.length;
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      const Int64 start = first + vector * kLanes * kWarpSize;
      if (is_inside) {
        vectors[vector] = Elements::load(row.candidates + start);
        continue;
      }
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const bool exists = start + lane >= 0 && start + lane < row.length;
        vectors[vector].elements[lane] = exists ? row.candidates[start + lane] : narrow<T>(-infinity());
      }
    }
  }

  /// Returns how many elements are not below the pivot, or more than kCapacity if they do not fit. So it is
  /// if the pivot is -inf or NaN, which is when the elements outside the row would count.
  __forceinline__ int list_reaching(const Selection<T>& row, float pivot) {
    const auto misalignment = static_cast<int>(reinterpret_cast<UInt64>(row.candidates) / sizeof(T) % kLanes);
    const int own_offset = warp() * kWarpColumns + team_lane() * kLanes;
    const auto reaches = [&](T element) { return !(widen(element) < pivot); };

    int listed = 0;
    Elements next[kVectors];
    load_vectors(row, own_offset - misalignment, next);
#pragma unroll 1
    for (Int64 tile = -misalignment; tile < row.length; tile += kTileColumns) {
      Elements vectors[kVectors];
      UInt32 counts = 0;  // A byte for each vector, so that one scan serves them all.
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        vectors[vector] = next[vector];
#pragma unroll
        for (const T element : vectors[vector].elements) {
          counts += reaches(element) ? 1U << 8 * vector : 0;
        }
      }
      if (tile + kTileColumns < row.length) {
        load_vectors(row, tile + kTileColumns + own_offset, next);
      }

      const UInt32 up_to_lane = sum_up_to_lane(counts);
      const UInt32 in_warp = __shfl_sync(kWholeWarp, up_to_lane, kWarpSize - 1);
      const Headcount in_tile = count_over_warps(static_cast<int>(__dp4a(in_warp, 0x01010101U, 0U)));
      int first_place = listed + in_tile.before;
      listed += in_tile.all;
      if (listed > kCapacity) {
        break;
      }
#pragma unroll
      for (int vector = 0; vector < kVectors; ++vector) {
        int place = first_place + static_cast<int>((up_to_lane - counts) >> 8 * vector & 0xff);
        first_place += static_cast<int>(in_warp >> 8 * vector & 0xff);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          if (reaches(vectors[vector].elements[lane])) {
            memory.listed[place] = vectors[vector].elements[lane];
            memory.columns[place++] =
                static_cast<int>(tile) + own_offset + vector * kLanes * kWarpSize + lane;
          }
        }
      }
    }
    synchronize();
    return listed;
  }
};

template <int kThreads, int kCapacity, class Call>
__forceinline__ void top_k_by_block(const Call& call) {
  using Block = Selector<typename decltype(Call::candidates)::Element, kThreads, kCapacity>;
  extern __shared__ __align__(16) char selector_memory[];
  wait_for_previous_kernel();
  Block{*reinterpret_cast<typename Block::Memory*>(selector_memory)}.select(selection_of(call, blockIdx.x));
}
