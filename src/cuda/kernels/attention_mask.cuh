// Which keys each query sees, for all attention kernels.
//
// A Config has kCausal, kHasRanges, kHasBias and kKeysAreEven.
#pragma once

#include "cuda/kernels/prelude.cuh"

struct AttentionSizes {
  int batch;
  int queries;
  int keys;
  int heads;
  int heads_in_group;  ///< Place heads that share a key head.
};

/// Of a query, or of a key.
struct Place {
  int batch;
  int head;
  int token;
};

/// A query sees no key outside [first, end).
struct KeyRange {
  int first;
  int end;
  bool is_biased = false;  ///< If not, the bias is zero all through the range.

  bool contains(int key) const { return first <= key && key < end; }

  /// See passes/attention_masks.cpp.
  static KeyRange unpack(Int64 packed) {
    return {static_cast<int>(packed & 0x7fffffff), static_cast<int>(packed >> 32), (packed >> 31 & 1) != 0};
  }
};

/// The ranges of several queries, taken together.
struct TileKeys {
  KeyRange seen;    ///< By any of them. It starts at an even key.
  KeyRange common;  ///< Seen by all.

  /// Whether one of the queries misses one of these keys.
  bool cuts(int first, int count) const { return first < common.first || first + count > common.end; }
};

/// A tensor [batch, heads, queries] of packed KeyRanges.
struct RangesView {
  const Int64* data;
  Int64 batch_stride;
  Int64 head_stride;
  Int64 token_stride;

  const Int64* of(Place query) const {
    return data + query.batch * batch_stride + query.head * head_stride + query.token * token_stride;
  }
};

/// How a product of a query and a key becomes a score: scaled, biased, and dropped outside the query's range.
template <class Config, class Bias>
struct AttentionMask {
  AttentionSizes sizes;
  RangesView ranges;
  float scale;
  Bias bias;

  /// Of member 0 or 1 of a pair of keys. Those beyond the last get another key's. If the keys are even,
  /// `bias` may load a pair as one.
  __forceinline__ float bias_of(Place query, int even_key, int member) const {
    const int key = Config::kKeysAreEven ? op::minimum(even_key, sizes.keys - 2) + member
                                         : op::minimum(even_key + member, sizes.keys - 1);
    return bias(query.batch, query.head, query.token, key, member);
  }

  KeyRange range_of(Place query) const {
    KeyRange range{0, sizes.keys, Config::kHasBias};
    if constexpr (Config::kHasRanges) {
      range = KeyRange::unpack(*ranges.of(query));
    }
    if constexpr (Config::kCausal) {
      range.end = op::minimum(range.end, query.token + 1);
    }
    return range;
  }

  /// A warp's softmax, once its queries have seen all their keys. Other masks keep the log-sum-exp.
  template <class Softmax>
  void note_totals(Place /*first_query*/, const Softmax& /*softmax*/) const {}

  /// Called by a whole warp. `query_of(row)` must not go back to an earlier token as the rows go on.
  template <int kRows, class QueryOf>
  __forceinline__ TileKeys survey(const QueryOf& query_of) const {
    if constexpr (!Config::kHasRanges) {
      return {range_of(query_of(kRows - 1)), range_of(query_of(0))};
    } else {
      KeyRange seen{sizes.keys, 0, false};
      KeyRange common{0, sizes.keys, false};
#pragma unroll
      for (int row = 0; row < kRows; row += kWarpSize) {
        const KeyRange own = range_of(query_of(op::minimum<int>(row + threadIdx.x % kWarpSize, kRows - 1)));
        if (own.first < own.end) {
          seen = {op::minimum(seen.first, own.first), op::maximum(seen.end, own.end),
                  seen.is_biased || own.is_biased};
        }
        common = {op::maximum(common.first, own.first), op::minimum(common.end, own.end)};
      }
      return {{__reduce_min_sync(kWholeWarp, seen.first) & ~1, __reduce_max_sync(kWholeWarp, seen.end),
               Config::kHasBias && __any_sync(kWholeWarp, seen.is_biased) != 0},
              {__reduce_max_sync(kWholeWarp, common.first), __reduce_min_sync(kWholeWarp, common.end)}};
    }
  }
};
