// Fused attention with warp matrix instructions: for decoding, for short sequences, for float32, and for GPUs
// without wgmma.
//
// A row is one query of one head. The heads that share keys take neighbouring rows, so that the keys are read
// once. A warp takes 16 rows. A block's warps may take different rows, which is best for long sequences, or
// share out the keys of the same rows. On sm_90 the blocks of a cluster may share them out further.
//
// A Config has, beside what attention_mask.cuh asks for:
//   Element; kKeyWidth and kValueWidth, multiples of 8
//   kRowWarps, kKeyWarps; kWarpKeys: how many keys a warp takes in one step, a multiple of 16
//   kStages: 2 or more, or 1 if a block never takes a second step
//   kSplits: the blocks of a cluster
//   kPrefetches: the keys and values are probably not in L2 yet
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/attention_float32.cuh"
#include "cuda/kernels/attention_partials.cuh"

/// A tensor [batch, tokens, heads, width] with contiguous, aligned rows.
template <class T>
struct HeadsView {
  T* data;
  Int64 batch_stride;
  Int64 token_stride;
  Int64 head_stride;

  T* row(Place at) const {
    return data + at.batch * batch_stride + at.token * token_stride + at.head * head_stride;
  }
};

/// Rows in shared memory. The 16 bytes after each keep ldmatrix free of bank conflicts.
template <class T, int kRows, int kWidth>
struct PaddedTile {
  static constexpr int kColumns = (kWidth + 15) / 16 * 16;
  static constexpr int kUnit = 16 / sizeof(T);  // Elements in one copy, and in a row of one fragment.

  alignas(16) T rows[kRows][kColumns + kUnit];

  /// Starts loading `count` rows. Beyond them and kWidth the tile is zero, and nothing is read.
  /// `address_of(row, offset)` gives the start of row `row + offset`, where the offset is a constant.
  template <int kThreads, class AddressOf>
  __forceinline__ void load(int count, const AddressOf& address_of) {
    constexpr int kUnits = kColumns / kUnit;
    constexpr int kRowThreads = kUnits <= 4 ? 4 : kUnits <= 8 ? 8 : kUnits <= 16 ? 16 : 32;
    constexpr int kRowsAtOnce = kThreads / kRowThreads;
    const int column = threadIdx.x % kRowThreads * kUnit;
    int first_row = threadIdx.x / kRowThreads;
    hide_from_compiler(first_row);  // Or every round's address is kept in registers between steps.
#pragma unroll
    for (int offset = 0; offset < kRows; offset += kRowsAtOnce) {
      const int row = first_row + offset;
      if ((kRows % kRowsAtOnce == 0 || row < kRows) && column < kColumns) {
        copy_16_bytes(&rows[first_row][column] + offset * (kColumns + kUnit),
                      address_of(first_row, offset) + column, offset < count - first_row && column < kWidth);
      }
    }
  }

  template <int kThreads>
  __forceinline__ void load(int count, const T* first, Int64 stride) {
    load<kThreads>(count, [&](int row, int offset) { return first + row * stride + offset * stride; });
  }
};

template <class Config>
struct AttentionMemory {
  using T = typename Config::Element;
  static constexpr int kRows = Config::kRowWarps * kWarpRows;
  static constexpr int kKeys = Config::kKeyWarps * Config::kWarpKeys;
  static constexpr int kThreads = Config::kRowWarps * Config::kKeyWarps * kWarpSize;
  using ValueTile = PaddedTile<T, kKeys, Config::kValueWidth>;
  using Inbox = ClusterInbox<Config::kValueWidth, kRows, Config::kSplits>;

  struct Operands {
    PaddedTile<T, kRows, Config::kKeyWidth> q;
    PaddedTile<T, kKeys, Config::kKeyWidth> k[Config::kStages];
    ValueTile v[Config::kStages];
  };

  union {
    Operands operands;
    Partial<Config::kValueWidth> partials[Config::kKeyWarps][kRows];
  };
  alignas(16) typename Choice<(Config::kSplits > 1), Inbox, char>::Type inbox;
};

/// The rows that a block works on, and its share of their keys.
struct RowTile {
  int batch;
  int key_head;
  int heads_in_group;
  int first_row;
  int rows;
  int split;

  template <class Config>
  static RowTile of_block(const AttentionSizes& sizes) {
    constexpr int kRows = AttentionMemory<Config>::kRows;
    const int number = blockIdx.x / Config::kSplits;
    const int all_rows = sizes.queries * sizes.heads_in_group;
    const int tiles = natural_div(all_rows + kRows - 1, kRows);
    const int key_heads = natural_div(sizes.heads, sizes.heads_in_group);
    // The last queries go first: under a causal mask they have the most to do.
    const int first_row = (tiles - 1 - natural_mod(number, tiles)) * kRows;
    return {natural_div(number, tiles * key_heads),
            natural_mod(natural_div(number, tiles), key_heads),
            sizes.heads_in_group,
            first_row,
            op::minimum(all_rows - first_row, kRows),
            static_cast<int>(blockIdx.x % Config::kSplits)};
  }

  /// A row beyond the last repeats it.
  Place query(int row) const {
    const int number = first_row + op::minimum(row, rows - 1);
    return {batch, key_head * heads_in_group + natural_mod(number, heads_in_group),
            natural_div(number, heads_in_group)};
  }

  Place key(int token) const { return {batch, key_head, token}; }
};

/// Adds a warp's queries times its keys to `scores`.
template <class T, int kCount, class QueryTile, class KeyTile>
__forceinline__ void score(float (&scores)[kCount], const QueryTile& q, int first_row, const KeyTile& k,
                           int first_key) {
  const int lane = threadIdx.x % kWarpSize;
  constexpr int kUnit = KeyTile::kUnit;
#pragma unroll
  for (int column = 0; column < KeyTile::kColumns; column += 2 * kUnit) {
    const Fragments a = load_fragments<false>(&q.rows[first_row + lane % 16][column + lane / 16 * kUnit]);
#pragma unroll
    for (int i = 0; i < kCount; i += 8) {
      const int key = first_key + i * 2 + lane / 16 * 8 + lane % 8;
      const Fragments b = load_fragments<false>(&k.rows[key][column + lane / 8 % 2 * kUnit]);
      multiply_add<T>(scores + i, a, b.registers);
      multiply_add<T>(scores + i + 4, a, b.registers + 2);
    }
  }
}

/// Adds a warp's weights times its values to `mixed`.
template <class T, int kCount, class ValueTile>
__forceinline__ void mix(float* mixed, const float (&weights)[kCount], const ValueTile& v, int first_key) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < kCount; i += 8) {
    const float* w = weights + i;
    const Fragments a{{pack_pair<T>(w[0], w[1]), pack_pair<T>(w[2], w[3]), pack_pair<T>(w[4], w[5]),
                       pack_pair<T>(w[6], w[7])}};
#pragma unroll
    for (int step = 0; step < ValueTile::kColumns / 16; ++step) {
      const Fragments b =
          load_fragments<true>(&v.rows[first_key + i * 2 + lane % 16][step * 16 + lane / 16 * 8]);
      multiply_add<T>(mixed + step * 8, a, b.registers);
      multiply_add<T>(mixed + step * 8 + 4, a, b.registers + 2);
    }
  }
}

/// `partials` starts at the warp's first row.
template <int kWidth, int kCount>
__forceinline__ void write_partials(Partial<kWidth>* partials, const float (&mixed)[kCount],
                                    const OnlineSoftmax& softmax) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    Vector<float, 2>{{mixed[i], mixed[i + 1]}}.store(&partials[row_in_warp(half_of(i))].mixed[column_of(i)]);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = softmax.row_total(half);
    if (threadIdx.x % 4 == 0) {
      partials[row_in_warp(half)].largest = softmax.largest[half];
      partials[row_in_warp(half)].total = total;
    }
  }
}

template <class Config, class T>
__forceinline__ void write_results(AttentionMemory<Config>& memory, const RowTile& tile, HeadsView<T> out) {
  constexpr int kThreads = AttentionMemory<Config>::kThreads;
  if constexpr (Config::kSplits == 1) {
    for_each_chunk<Config::kValueWidth, kThreads>(tile.rows, [&](int row, int column) {
      merge(memory.partials, row, column).write_result(out.row(tile.query(row)) + column);
    });
  } else {
    auto& inbox = memory.inbox;
    for_each_chunk<Config::kValueWidth, kThreads>(tile.rows, [&](int row, int column) {
      inbox.send(merge(memory.partials, row, column), row, column, tile.split);
    });
    inbox.received().wait(0);
    for_each_chunk<Config::kValueWidth, kThreads>(
        inbox.own_rows(tile.rows, tile.split), [&](int row, int column) {
          const Place query = tile.query(row * Config::kSplits + tile.split);
          merge(inbox.parts, row, column).write_result(out.row(query) + column);
        });
  }
}

/// Fetches a cache's first steps into L2 while the previous kernel runs. That may still be writing the range,
/// which here is only a hint, and is read past L1 so that no stale copy stays there.
template <class Config, class T, class Mask>
__forceinline__ void prefetch_cache(HeadsView<const T> k, HeadsView<const T> v, const RowTile& tile,
                                    const Mask& mask) {
  using Memory = AttentionMemory<Config>;
  constexpr int kLineElements = 128 / sizeof(T);
  KeyRange hint{0, mask.sizes.keys, false};
  if constexpr (Config::kHasRanges) {
    hint = KeyRange::unpack(*static_cast<const volatile Int64*>(mask.ranges.of(tile.query(0))));
  }
#pragma unroll 1
  for (UInt32 i = threadIdx.x; i < Config::kStages * Memory::kKeys; i += Memory::kThreads) {
    const Int64 key = Int64{hint.first} + (i / Memory::kKeys * Config::kSplits + tile.split) * Memory::kKeys +
                      i % Memory::kKeys;
    if (key < op::minimum(hint.end, mask.sizes.keys)) {
      for (int column = 0; column < Config::kKeyWidth; column += kLineElements) {
        prefetch_line(k.row(tile.key(key)) + column);
      }
      for (int column = 0; column < Config::kValueWidth; column += kLineElements) {
        prefetch_line(v.row(tile.key(key)) + column);
      }
    }
  }
}

template <class Config, class T = typename Config::Element, class Mask>
__forceinline__ void attention(HeadsView<const T> q, HeadsView<const T> k, HeadsView<const T> v,
                               HeadsView<T> out, const Mask& mask) {
  using Memory = AttentionMemory<Config>;
  constexpr int kThreads = Memory::kThreads;
  constexpr int kScores = Config::kWarpKeys / 2;
  constexpr int kKeyStride = Config::kSplits * Memory::kKeys;
  constexpr int kStepsAhead = Config::kStages > 1 ? Config::kStages - 1 : 1;
  extern __shared__ __align__(16) char shared[];
  Memory& memory = *reinterpret_cast<Memory*>(shared);
  auto& operands = memory.operands;

  const RowTile tile = RowTile::of_block<Config>(mask.sizes);
  const int key_warp = threadIdx.x / kWarpSize % Config::kKeyWarps;
  const int warp_row = threadIdx.x / kWarpSize / Config::kKeyWarps * kWarpRows;
  const int warp_key = key_warp * Config::kWarpKeys;
  const Place own[2] = {tile.query(warp_row + row_in_warp(0)), tile.query(warp_row + row_in_warp(1))};
  if constexpr (Config::kPrefetches) {
    prefetch_cache<Config>(k, v, tile, mask);
  }
  if constexpr (Config::kSplits > 1) {
    memory.inbox.open(tile.rows, tile.split);
  }

  wait_for_previous_kernel();
  operands.q.template load<kThreads>(tile.rows,
                                     [&](int row, int offset) { return q.row(tile.query(row + offset)); });
  const KeyRange ranges[2] = {mask.range_of(own[0]), mask.range_of(own[1])};
  const TileKeys keys = mask.template survey<Memory::kRows>([&](int row) { return tile.query(row); });
  const auto load_step = [&](int first_key, int stage) {
    if (first_key < keys.seen.end) {
      const int count = keys.seen.end - first_key;
      operands.k[stage].template load<kThreads>(count, k.row(tile.key(first_key)), k.token_stride);
      operands.v[stage].template load<kThreads>(count, v.row(tile.key(first_key)), v.token_stride);
    }
    commit_copies();
  };
  int first_key = keys.seen.first + tile.split * Memory::kKeys;
  if constexpr (Config::kStages > 1) {
    hide_from_compiler(first_key);  // Or it unrolls a known number of steps, whatever the pragma says.
  }
#pragma unroll 1
  for (int stage = 0; stage < kStepsAhead; ++stage) {
    load_step(first_key + stage * kKeyStride, stage);
  }

  OnlineSoftmax softmax;
  float mixed[Memory::ValueTile::kColumns / 2] = {};
#pragma unroll 1
  for (int stage = 0; first_key < keys.seen.end;
       first_key += kKeyStride, stage = (stage + 1) % Config::kStages) {
    // The bias is read while the tiles are still on their way.
    float biases[kScores] = {};
    if (keys.seen.is_biased) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        biases[i] = mask.bias_of(own[half_of(i)], first_key + warp_key + column_of(i / 2 * 2), i % 2);
      }
    }
    wait_for_copies<kStepsAhead - 1>();
    __syncthreads();
    if constexpr (Config::kStages > 1) {
      load_step(first_key + kStepsAhead * kKeyStride, (stage + kStepsAhead) % Config::kStages);
    }

    float scores[kScores] = {};
    score<T>(scores, operands.q, warp_row, operands.k[stage], warp_key);
    const float scale = add_bias(scores, mask.scale, Config::kHasBias, [&](int i) { return biases[i]; });
    if (keys.cuts(first_key + warp_key, Config::kWarpKeys)) {
      hide_outside(scores, 0, ranges[0], first_key + warp_key);
      hide_outside(scores, 1, ranges[1], first_key + warp_key);
    }
    softmax.weigh(scores, scale);
    softmax.rescale(mixed);
    if constexpr (kSame<T, float>) {
      mix_floats(mixed, scores, operands.v[stage], warp_key);
    } else {
      mix<T>(mixed, scores, operands.v[stage], warp_key);
    }
    if constexpr (Config::kStages == 1) {
      break;
    }
  }

  wait_for_copies<0>();
  __syncthreads();
  write_partials(&memory.partials[key_warp][warp_row], mixed, softmax);
  __syncthreads();
  write_results(memory, tile, out);
}
