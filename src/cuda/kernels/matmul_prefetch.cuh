// Keeps DRAM busy between matmuls: once one has asked for its own operands, it asks L2 for the next ones'.
#pragma once

#include "cuda/kernels/prelude.cuh"

struct LaterWeights {
  struct Range {
    const char* start;
    Int64 bytes;  ///< A multiple of 16.
  };

  Range ranges[2];

  /// Called by one thread of each block, which takes its share.
  void prefetch() const {
    constexpr int kPieceBytes = 8192;
#pragma unroll
    for (const Range& range : ranges) {
      const auto bytes = static_cast<UInt32>(range.bytes);
#pragma unroll 1
      for (UInt64 at = UInt64{blockIdx.x} * kPieceBytes; at < bytes; at += UInt64{gridDim.x} * kPieceBytes) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(range.start + at),
                     "r"(op::minimum<UInt32>(bytes - static_cast<UInt32>(at), kPieceBytes)));
      }
    }
  }
};
