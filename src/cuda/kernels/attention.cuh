// Fused attention with an online softmax, for float16 and bfloat16.
//
// A warp takes 16 queries. A block's warps may take different queries, which is best for long sequences, or
// share out the keys of the same queries, which spreads a short sequence over more of the GPU.
//
// A Config has:
//   Element; kKeyWidth and kValueWidth, multiples of 8; kCausal
//   kQueryWarps, kKeyWarps; kWarpKeys: how many keys a warp takes in one step, a multiple of 16
//   kStages: 2, or 1 if all keys fit in one step
#pragma once

#include "cuda/kernels/ampere.cuh"

/// A tensor [batch, tokens, heads, width] with contiguous, aligned rows.
template <class T>
struct HeadsView {
  T* data;
  Int64 batch_stride;
  Int64 token_stride;
  Int64 head_stride;

  T* row(int batch, int token, int head) const {
    return data + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

struct AttentionSizes {
  int queries;
  int keys;
  int heads;
  int heads_in_group;  ///< Query heads that share a key head.
};

constexpr int kWarpQueries = 16;

/// Rows in shared memory. The 16 bytes after each keep ldmatrix free of bank conflicts.
template <class T, int kRows, int kWidth>
struct PaddedTile {
  static constexpr int kSteps = (kWidth + 15) / 16;

  alignas(16) T rows[kRows][kSteps * 16 + 8];

  /// Starts loading tokens from `first` on. Beyond `tokens` and kWidth, the tile is zero.
  template <int kThreads>
  void load(const HeadsView<const T>& from, int batch, int first, int tokens, int head) {
    constexpr int kRowChunks = kSteps * 2;
#pragma unroll
    for (int round = 0; round < (kRows * kRowChunks + kThreads - 1) / kThreads; ++round) {
      const UInt32 chunk = round * kThreads + threadIdx.x;
      const int row = chunk / kRowChunks;
      const int column = chunk % kRowChunks * 8;
      const bool exists = first + row < tokens && column < kWidth;
      if (kRows * kRowChunks % kThreads == 0 || row < kRows) {
        copy_16_bytes(&rows[row][column], exists ? from.row(batch, first + row, head) + column : from.data,
                      exists);
      }
    }
  }
};

template <class Config>
struct AttentionMemory {
  using T = typename Config::Element;
  static constexpr int kQueries = Config::kQueryWarps * kWarpQueries;
  static constexpr int kKeys = Config::kKeyWarps * Config::kWarpKeys;
  using QueryTile = PaddedTile<T, kQueries, Config::kKeyWidth>;
  using KeyTile = PaddedTile<T, kKeys, Config::kKeyWidth>;
  using ValueTile = PaddedTile<T, kKeys, Config::kValueWidth>;

  struct Operands {
    QueryTile q;
    KeyTile k[Config::kStages];
    ValueTile v[Config::kStages];
  };

  /// What one warp found for one query.
  struct alignas(16) Partial {
    float mixed[ValueTile::kSteps * 16];
    float largest;
    float total;
    float padding[6];
  };

  union {
    Operands operands;
    Partial partials[Config::kKeyWarps][kQueries];
  };
};

/// exp(x - largest), where `largest` is -inf as long as every key so far is masked.
inline float softmax_weight(float x, float largest) {
  constexpr float kLog2E = 1.44269504F;
  const float exponent = (x - (largest == -infinity() ? 0.0F : largest)) * kLog2E;
  float weight = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"(exponent));
  return weight;
}

/// A warp's running result. Index `half` picks a lane's upper or lower query; see multiply_add.
template <class Config>
struct OnlineSoftmax {
  using Memory = AttentionMemory<Config>;
  using T = typename Config::Element;
  static constexpr int kKeyGroups = Config::kWarpKeys / 8;
  static constexpr int kValueGroups = Memory::ValueTile::kSteps * 2;
  using Scores = float[kKeyGroups][4];

  float mixed[kValueGroups][4] = {};
  float largest[2] = {-infinity(), -infinity()};
  float total[2] = {};  ///< Of this lane's keys only.

  /// Turns scores into weights, and rescales what came before.
  void weigh(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float now_largest = largest[half];
#pragma unroll
      for (int group = 0; group < kKeyGroups; ++group) {
        now_largest = fmaxf(now_largest, fmaxf(scores[group][2 * half], scores[group][2 * half + 1]));
      }
      now_largest = reduce_threads<4>(now_largest, [](float a, float b) { return fmaxf(a, b); });
      const float rescale = softmax_weight(largest[half], now_largest);
      largest[half] = now_largest;
      total[half] *= rescale;
#pragma unroll
      for (int i = 2 * half; i < 2 * half + 2; ++i) {
#pragma unroll
        for (int group = 0; group < kKeyGroups; ++group) {
          scores[group][i] = softmax_weight(scores[group][i], now_largest);
          total[half] += scores[group][i];
        }
#pragma unroll
        for (int group = 0; group < kValueGroups; ++group) {
          mixed[group][i] *= rescale;
        }
      }
    }
  }

  void mix(const Scores& weights, const typename Memory::ValueTile& v, int first_key) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int group = 0; group < kKeyGroups; group += 2) {
      const float* near = weights[group];
      const float* far = weights[group + 1];
      const Fragments a{{pack_pair<T>(near[0], near[1]), pack_pair<T>(near[2], near[3]),
                         pack_pair<T>(far[0], far[1]), pack_pair<T>(far[2], far[3])}};
#pragma unroll
      for (int column = 0; column < kValueGroups; column += 2) {
        const Fragments b =
            load_fragments<true>(&v.rows[first_key + group * 8 + lane % 16][(column + lane / 16) * 8]);
        multiply_add<T>(mixed[column], a, b.registers);
        multiply_add<T>(mixed[column + 1], a, b.registers + 2);
      }
    }
  }

  /// `partials` starts at the warp's first query.
  void write(typename Memory::Partial* partials) const {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      auto& partial = partials[lane / 4 + 8 * half];
#pragma unroll
      for (int group = 0; group < kValueGroups; ++group) {
        *reinterpret_cast<float2*>(&partial.mixed[group * 8 + lane % 4 * 2]) = {mixed[group][2 * half],
                                                                                mixed[group][2 * half + 1]};
      }
      const float row_total = reduce_threads<4>(total[half], [](float a, float b) { return a + b; });
      if (lane % 4 == 0) {
        partial.largest = largest[half];
        partial.total = row_total;
      }
    }
  }
};

/// Adds a warp's queries times its keys to `scores`.
template <class T, int kKeyGroups, class QueryTile, class KeyTile>
__forceinline__ void score(float (&scores)[kKeyGroups][4], const QueryTile& q, int first_query,
                           const KeyTile& k, int first_key) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int step = 0; step < KeyTile::kSteps; ++step) {
    const Fragments a = load_fragments<false>(&q.rows[first_query + lane % 16][step * 16 + lane / 16 * 8]);
#pragma unroll
    for (int group = 0; group < kKeyGroups; group += 2) {
      const int key = first_key + (group + lane / 16) * 8 + lane % 8;
      const Fragments b = load_fragments<false>(&k.rows[key][step * 16 + lane / 8 % 2 * 8]);
      multiply_add<T>(scores[group], a, b.registers);
      multiply_add<T>(scores[group + 1], a, b.registers + 2);
    }
  }
}

/// Merges the key warps' results for eight columns of one query, in a fixed order.
template <class Config>
__forceinline__ auto merge_partials(const AttentionMemory<Config>& memory, int query, int column) {
  float largest = -infinity();
#pragma unroll
  for (int warp = 0; warp < Config::kKeyWarps; ++warp) {
    largest = fmaxf(largest, memory.partials[warp][query].largest);
  }
  float total = 0;
  float mixed[8] = {};
#pragma unroll
  for (int warp = 0; warp < Config::kKeyWarps; ++warp) {
    const auto& partial = memory.partials[warp][query];
    const auto part = Vector<float, 8>::load(&partial.mixed[column]);
    const float weight = softmax_weight(partial.largest, largest);
    total = fmaf(weight, partial.total, total);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      mixed[i] = fmaf(weight, part.elements[i], mixed[i]);
    }
  }

  const float scale = total == 0 ? 0.0F : __frcp_rn(total);
  Vector<typename Config::Element, 8> result;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    result.elements[i] = narrow<typename Config::Element>(mixed[i] * scale);
  }
  return result;
}

/// `bias(batch, head, query, key)` is added to the scaled scores.
template <class Config, class T, class Bias>
__forceinline__ void attention(HeadsView<const T> q, HeadsView<const T> k, HeadsView<const T> v,
                               HeadsView<T> out, AttentionSizes sizes, float scale, const Bias& bias) {
  using Memory = AttentionMemory<Config>;
  using Softmax = OnlineSoftmax<Config>;
  constexpr int kThreads = Config::kQueryWarps * Config::kKeyWarps * kWarpSize;
  extern __shared__ __align__(16) char shared[];
  Memory& memory = *reinterpret_cast<Memory*>(shared);
  auto& operands = memory.operands;

  // The last queries go first: under a causal mask they have the most to do.
  const int query_blocks = (sizes.queries + Memory::kQueries - 1) / Memory::kQueries;
  const int block_query = (query_blocks - 1 - natural_mod<int>(blockIdx.x, query_blocks)) * Memory::kQueries;
  const int head = natural_mod(natural_div<int>(blockIdx.x, query_blocks), sizes.heads);
  const int batch = natural_div<int>(blockIdx.x, query_blocks * sizes.heads);
  const int key_head = natural_div(head, sizes.heads_in_group);
  const int keys = Config::kCausal ? op::minimum(sizes.keys, block_query + Memory::kQueries) : sizes.keys;

  const int lane = threadIdx.x % kWarpSize;
  const int key_warp = threadIdx.x / kWarpSize % Config::kKeyWarps;
  const int warp_query = threadIdx.x / kWarpSize / Config::kKeyWarps * kWarpQueries;
  const int warp_key = key_warp * Config::kWarpKeys;

  const auto load_step = [&](int first_key, int stage) {
    operands.k[stage].template load<kThreads>(k, batch, first_key, keys, key_head);
    operands.v[stage].template load<kThreads>(v, batch, first_key, keys, key_head);
    commit_copies();
  };
  wait_for_previous_kernel();
  operands.q.template load<kThreads>(q, batch, block_query, sizes.queries, head);
  load_step(0, 0);

  Softmax softmax;
  for (int first_key = 0, stage = 0; first_key < keys; first_key += Memory::kKeys, stage ^= 1) {
    // The mask is read while the tiles are still on their way.
    const auto query_of = [&](int i) { return block_query + warp_query + lane / 4 + i / 2 * 8; };
    const auto key_of = [&](int i) { return first_key + warp_key + i / 4 * 8 + lane % 4 * 2 + i % 2; };
    float biases[Softmax::kKeyGroups * 4];
#pragma unroll
    for (int i = 0; i < Softmax::kKeyGroups * 4; ++i) {
      biases[i] = bias(batch, head, op::minimum(query_of(i % 4), sizes.queries - 1),
                       op::minimum(key_of(i), sizes.keys - 1));
    }
    wait_for_copies<0>();
    __syncthreads();
    if (Config::kStages > 1 && first_key + Memory::kKeys < keys) {
      load_step(first_key + Memory::kKeys, stage ^ 1);
    }

    typename Softmax::Scores scores = {};
    score<T>(scores, operands.q, warp_query, operands.k[stage % Config::kStages], warp_key);
#pragma unroll
    for (int i = 0; i < Softmax::kKeyGroups * 4; ++i) {
      const bool is_visible = key_of(i) < keys && (!Config::kCausal || key_of(i) <= query_of(i % 4));
      float& value = scores[i / 4][i % 4];
      value = is_visible ? fmaf(value, scale, biases[i]) : -infinity();
    }
    softmax.weigh(scores);
    softmax.mix(scores, operands.v[stage % Config::kStages], warp_key);
  }

  __syncthreads();
  softmax.write(&memory.partials[key_warp][warp_query]);
  __syncthreads();
  constexpr int kRowChunks = Config::kValueWidth / 8;
  for (UInt32 chunk = threadIdx.x; chunk < Memory::kQueries * kRowChunks; chunk += kThreads) {
    const int query = chunk / kRowChunks;
    const int column = chunk % kRowChunks * 8;
    if (block_query + query < sizes.queries) {
      merge_partials(memory, query, column).store(out.row(batch, block_query + query, head) + column);
    }
  }
}
