// Merges what different warps, and then different blocks of a cluster, found for the same queries among their
// own keys. The order is fixed, so the bits repeat.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/attention_softmax.cuh"
#include "cuda/kernels/hopper.cuh"

/// One row's result over some of the keys.
template <int kWidth>
struct alignas(16) Partial {
  float mixed[(kWidth + 15) / 16 * 16];
  float largest;
  float total;
  float padding[6];  ///< Keeps a warp's stores free of bank conflicts.
};

/// Eight columns of a Partial.
struct PartialChunk {
  static constexpr int kColumns = 8;

  float mixed[kColumns] = {};
  float largest = kLowestFloat;
  float total = 0;

  template <class T>
  void write_result(T* to) const {
    const float factor = normalizer(total);
    Vector<T, kColumns> result;
#pragma unroll
    for (int i = 0; i < kColumns; i += 2) {
      if constexpr (kSame<T, float>) {
        result.elements[i] = mixed[i] * factor;
        result.elements[i + 1] = mixed[i + 1] * factor;
      } else {
        reinterpret_cast<UInt32*>(result.words)[i / 2] =
            pack_pair<T>(mixed[i] * factor, mixed[i + 1] * factor);
      }
    }
    result.store(to);
  }
};

template <int kWidth, int kParts, int kRows>
__forceinline__ PartialChunk merge(const Partial<kWidth> (&parts)[kParts][kRows], int row, int column) {
  PartialChunk merged;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    merged.largest = fmaxf(merged.largest, parts[part][row].largest);
  }
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const Partial<kWidth>& partial = parts[part][row];
    const auto mixed = Vector<float, PartialChunk::kColumns>::load(&partial.mixed[column]);
    const float weight = fast_exp2((partial.largest - merged.largest) * kLog2E);
    merged.total = fmaf(weight, partial.total, merged.total);
#pragma unroll
    for (int i = 0; i < PartialChunk::kColumns; ++i) {
      merged.mixed[i] = fmaf(weight, mixed.elements[i], merged.mixed[i]);
    }
  }
  return merged;
}

/// Calls `use(row, column)` for each chunk of `rows` rows, sharing them among the block's threads.
template <int kWidth, int kThreads, class Use>
__forceinline__ void for_each_chunk(int rows, const Use& use) {
  constexpr int kRowChunks = kWidth / PartialChunk::kColumns;
#pragma unroll 1
  for (UInt32 chunk = threadIdx.x; chunk < rows * kRowChunks; chunk += kThreads) {
    use(chunk / kRowChunks, chunk % kRowChunks * PartialChunk::kColumns);
  }
}

/// sm_90 only. Block `row % kSplits` of the cluster gets every block's result for that row.
template <int kWidth, int kRows, int kSplits>
struct ClusterInbox {
  Partial<kWidth> parts[kSplits][(kRows + kSplits - 1) / kSplits];
  UInt64 barrier_state;

  Barrier received() const { return {shared_address(&barrier_state)}; }
  static int own_rows(int rows, int split) { return (rows - split + kSplits - 1) / kSplits; }

  /// Called by every thread of the cluster, before any sends.
  void open(int rows, int split) {
    if (threadIdx.x == 0) {
      received().initialize(1);
      received().arrive_and_expect(own_rows(rows, split) * kSplits * (kWidth + 2) * sizeof(float));
      publish_barriers();
    }
    synchronize_cluster();
  }

  __forceinline__ void send(const PartialChunk& chunk, int row, int column, int split) const {
    const auto remote = [&](const void* local) {
      UInt32 address = 0;
      asm("mapa.shared::cluster.u32 %0, %1, %2;"
          : "=r"(address)
          : "r"(shared_address(local)), "r"(row % kSplits));
      return address;
    };
    const auto send_pair = [&](const float* to, float first, float second) {
      asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
                   :
                   : "r"(remote(to)), "f"(first), "f"(second), "r"(remote(&barrier_state))
                   : "memory");
    };
    const Partial<kWidth>& partial = parts[split][row / kSplits];
#pragma unroll
    for (int i = 0; i < PartialChunk::kColumns; i += 2) {
      send_pair(&partial.mixed[column + i], chunk.mixed[i], chunk.mixed[i + 1]);
    }
    if (column == 0) {
      send_pair(&partial.largest, chunk.largest, chunk.total);
    }
  }
};
