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
