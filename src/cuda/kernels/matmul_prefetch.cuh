// Keeps DRAM busy between matmuls: once one has asked for its own operands, it asks L2 for the next one's
// weight.
#pragma once

#include "cuda/kernels/prelude.cuh"

struct NextWeight {
  const char* start;
  int bytes;  ///< A multiple of 16.

  /// Called by one thread of each block, which takes its share.
  void prefetch() const {
    constexpr int kPieceBytes = 8192;
#pragma unroll 1
    for (int at = blockIdx.x * kPieceBytes; at < bytes; at += gridDim.x * kPieceBytes) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start + at),
                   "r"(op::minimum(bytes - at, kPieceBytes)));
    }
  }
};
