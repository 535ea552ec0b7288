// Asynchronous copies and warp matrix instructions, which every GPU from sm_80 on has.
#pragma once

#include "cuda/kernels/prelude.cuh"

/// Starts copying `bytes` to shared memory, and zeroing the rest of 16.
inline void copy_up_to_16_bytes(void* destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(destination)),
               "l"(source), "r"(bytes)
               : "memory");
}

/// Starts copying 16 bytes, or zeroing them without reading `source`.
inline void copy_16_bytes(void* destination, const void* source, bool exists) {
  copy_up_to_16_bytes(destination, source, exists ? 16 : 0);
}

/// Starts fetching the 128 bytes around an address into L2.
inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

inline void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kStillPending>
void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
}

/// Four 8x8 matrices of 16-bit elements, spread over a warp.
struct Fragments {
  UInt32 registers[4];
};

/// Lanes 8i to 8i + 7 give the rows of matrix i.
template <bool kTransposed>
Fragments load_fragments(const void* row) {
  Fragments loaded;
  UInt32* r = loaded.registers;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return loaded;
}

/// sums (16 x 8) += a (16 x 16) times b (16 x 8). A lane holds columns 2 * (lane % 4) and the next: in row
/// lane / 4 as sums 0 and 1, and eight rows down as sums 2 and 3.
template <class T>
void multiply_add(float* sums, const Fragments& a, const UInt32* b) {
  const UInt32* r = a.registers;
#define CASTIRON_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kSame<T, Half>) {
    CASTIRON_MMA("f16");
  } else {
    CASTIRON_MMA("bf16");
  }
#undef CASTIRON_MMA
}

template <class T>
UInt32 pack_pair(float low, float high) {
  UInt32 pair = 0;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
