// What generated GPU kernels are compiled against. NVRTC runs with -default-device, so functions are
// unmarked.
#pragma once

#include "codegen/prelude/types.h"

struct Assertions {
  /// Where to note a bad index, for the runtime to find. If null, it is a device assertion, as in PyTorch.
  volatile int* flag;

  bool is_ok() const { return flag == nullptr || *flag == 0; }

  /// As in PyTorch, dividing an integer by zero is not reported.
  void check(bool holds, Fault fault) const {
    if (holds || fault != Fault::IndexOutOfRange) {
      return;
    }
    if (flag == nullptr) {
      __assertfail("index out of range", "castiron", 0, "generated kernel", 1);
    } else {
      *flag = 1;
    }
  }
};

using Status = const Assertions;

inline Int64 as_position(Int64 index) {
  return index;
}

inline float infinity() {
  return __int_as_float(0x7f800000);
}

inline float not_a_number() {
  return __int_as_float(0x7fc00000);
}

inline float widen(Half stored) {
  float x = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(stored.bits));
  return x;
}

inline float widen(BFloat16 stored) {
  return __uint_as_float(UInt32{stored.bits} << 16);
}

inline Half to_half(float x) {
  Half stored{};
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(x));
  return stored;
}

inline BFloat16 to_bfloat16(float x) {
  BFloat16 stored{};
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored.bits) : "f"(x));
  return stored;
}

namespace op {

#define CASTIRON_FROM_CUDA(name, function) \
  inline float name(float x) {             \
    return ::function##f(x);               \
  }                                        \
  inline double name(double x) {           \
    return ::function(x);                  \
  }

CASTIRON_FROM_CUDA(abs, fabs)
CASTIRON_FROM_CUDA(exp, exp)
CASTIRON_FROM_CUDA(expm1, expm1)
CASTIRON_FROM_CUDA(log, log)
CASTIRON_FROM_CUDA(log1p, log1p)
CASTIRON_FROM_CUDA(sqrt, sqrt)
CASTIRON_FROM_CUDA(rsqrt, rsqrt)
CASTIRON_FROM_CUDA(tanh, tanh)
CASTIRON_FROM_CUDA(erf, erf)
CASTIRON_FROM_CUDA(sin, sin)
CASTIRON_FROM_CUDA(cos, cos)
CASTIRON_FROM_CUDA(floor, floor)
CASTIRON_FROM_CUDA(ceil, ceil)
CASTIRON_FROM_CUDA(round, rint)
CASTIRON_FROM_CUDA(trunc, trunc)

inline float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float fmod(float a, float b) {
  return ::fmodf(a, b);
}

inline double fmod(double a, double b) {
  return ::fmod(a, b);
}

inline float pow(float base, float exponent) {
  return ::powf(base, exponent);
}

inline double pow(double base, double exponent) {
  return ::pow(base, exponent);
}

}  // namespace op

#include "codegen/prelude/ops.h"

constexpr int kWarpSize = 32;
constexpr UInt32 kWholeWarp = 0xffffffff;

/// Programmatic dependent launch: a kernel starts while the one before it still runs, and gets as far as it
/// can on weights alone. Some thread of every kernel must wait, or later kernels would not be ordered after
/// earlier. The next kernel may start only now: with several waiting, blocks are placed badly and all run
/// slower.
inline void wait_for_previous_kernel() {
#if CASTIRON_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// For a small norm between matmuls: the next of them then fetches its weights one kernel earlier.
inline void let_next_kernel_start() {
#if CASTIRON_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

inline UInt32 shared_address(const void* pointer) {
  return static_cast<UInt32>(__cvta_generic_to_shared(pointer));
}

/// Neighbouring elements, moved in words of up to 16 bytes.
template <class T, int kCount>
union Vector {
  static constexpr int kBytes = sizeof(T) * kCount;
  using Word = typename Choice<
      kBytes >= 16, uint4,
      typename Choice<kBytes == 8, uint2,
                      typename Choice<kBytes == 4, UInt32,
                                      typename Choice<kBytes == 2, UInt16, UInt8>::Type>::Type>::Type>::Type;
  static constexpr int kWords = kBytes / sizeof(Word);

  T elements[kCount];
  Word words[kWords];

  static Vector load(const T* from) {
    Vector vector;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      vector.words[word] = reinterpret_cast<const Word*>(from)[word];
    }
    return vector;
  }

  void store(T* to) const {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      reinterpret_cast<Word*>(to)[word] = words[word];
    }
  }
};

/// `start(i)` issues loads, and returns what stores. All start before any finishes, since the compiler cannot
/// move a load above a store.
template <int kCount, class Start>
__forceinline__ void start_then_finish(const Start& start) {
  if constexpr (kCount > 0) {
    const auto finish = start(kCount - 1);
    start_then_finish<kCount - 1>(start);
    finish();
  }
}

/// Gives each thread kCount of the chunks. `start` is as above.
template <int kCount, int kThreads, class Index, class Start>
__forceinline__ void for_several_chunks(Index chunks, const Start& start) {
  const Index first = static_cast<Index>(blockIdx.x) * kCount * kThreads + static_cast<Index>(threadIdx.x);
  if (first + (kCount - 1) * kThreads < chunks) {
    start_then_finish<kCount>([&](int i) { return start(first + i * kThreads); });
    return;
  }
#pragma unroll 1
  for (Index chunk = first; chunk < chunks; chunk += kThreads) {
    start(chunk)();
  }
}

template <class T>
T exchange_with_lane_xor(T value, int distance) {
  using Exchanged = typename Choice<(sizeof(T) < 4), int, T>::Type;
  return static_cast<T>(__shfl_xor_sync(kWholeWarp, static_cast<Exchanged>(value), distance));
}

template <class T>
T value_of_lane(T value, int lane) {
  using Exchanged = typename Choice<(sizeof(T) < 4), int, T>::Type;
  return static_cast<T>(__shfl_sync(kWholeWarp, static_cast<Exchanged>(value), lane));
}

/// Combines each lane's value with those of the lanes before it.
template <class T, class Combine>
T scan_warp(T value, Combine combine) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = value_of_lane(value, lane - distance);
    value = lane >= distance ? combine(earlier, value) : value;
  }
  return value;
}

/// Combines a value over each run of kThreads threads, and gives them all the result, in a fixed order.
/// kThreads is a power of two up to a warp, or else whole warps, and then the whole block must call. Each
/// call in a kernel has a `Combine` type of its own, and so its own shared memory.
template <int kThreads, class T, class Combine>
T reduce_threads(T value, Combine combine) {
#pragma unroll
  for (int distance = op::minimum(kThreads, kWarpSize) / 2; distance > 0; distance /= 2) {
    value = combine(value, exchange_with_lane_xor(value, distance));
  }
  if constexpr (kThreads > kWarpSize) {
    constexpr int kWarps = kThreads / kWarpSize;
    __shared__ T in_block[kWarpSize];
    if (threadIdx.x % kWarpSize == 0) {
      in_block[threadIdx.x / kWarpSize] = value;
    }
    __syncthreads();
    const T* by_warp = in_block + threadIdx.x / kThreads * kWarps;
    value = by_warp[0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      value = combine(value, by_warp[warp]);
    }
  }
  return value;
}
