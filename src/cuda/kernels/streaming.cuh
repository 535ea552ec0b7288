// Accesses to data that is used once. Its lines are the first to leave L2, and so displace little else.
#pragma once

#include "cuda/kernels/prelude.cuh"

/// A Vector of 8 or 16 bytes.
template <class Loaded>
__forceinline__ Loaded load_once(const void* from) {
  static_assert(sizeof(Loaded) == 8 || sizeof(Loaded) == 16);
  Loaded loaded;
  auto& word = loaded.words[0];
  if constexpr (sizeof(Loaded) == 8) {
    asm volatile("ld.global.cs.v2.u32 {%0, %1}, [%2];" : "=r"(word.x), "=r"(word.y) : "l"(from));
  } else {
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                 : "l"(from));
  }
  return loaded;
}

inline void store_once(void* to, uint4 word) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(word.x), "r"(word.y), "r"(word.z),
               "r"(word.w));
}

inline void store_once(void* to, uint2 word) {
  asm volatile("st.global.cs.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(word.x), "r"(word.y));
}

/// Starts copying to shared memory.
inline void copy_8_bytes_once(void* to, const void* from) {
  UInt64 policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 8, %2;" ::"r"(shared_address(to)),
               "l"(from), "l"(policy)
               : "memory");
}
