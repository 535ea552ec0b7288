// What NVRTC declares of itself, so that clang-tidy can read src/cuda/kernels as plain C++ for nvptx.
// Nothing is built with this file. When a kernel uses another built-in, declare it here.
#pragma once

#define __CUDACC__ 1
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct uint2 {
  unsigned x, y;
};
struct uint3 {
  unsigned x, y, z;
};
struct uint4 {
  unsigned x, y, z, w;
};
struct int4 {
  int x, y, z, w;
};
struct float2 {
  float x, y;
};
struct float4 {
  float x, y, z, w;
};

extern const uint3 threadIdx, blockIdx, blockDim, gridDim;

void __assertfail(const char* message, const char* file, unsigned line, const char* function, int char_size);
unsigned long __cvta_generic_to_shared(const void* pointer);
void __syncwarp(unsigned mask = 0xffffffff);
unsigned __byte_perm(unsigned x, unsigned y, unsigned selector);
template <class T>
T __shfl_sync(unsigned mask, T value, int lane);
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance);
int __any_sync(unsigned mask, int predicate);
unsigned __ballot_sync(unsigned mask, int predicate);
unsigned __match_any_sync(unsigned mask, int value);
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance);
int __reduce_add_sync(unsigned mask, int value);
unsigned __reduce_max_sync(unsigned mask, unsigned value);
void* __cvta_shared_to_generic(unsigned long address);
float __logf(float x);
unsigned __umulhi(unsigned a, unsigned b);
unsigned __dp4a(unsigned a, unsigned b, unsigned sum);
int __ffs(int bits);
int __popc(unsigned bits);
int __clz(int bits);
int __ffsll(long long bits);
int __clzll(long long bits);
unsigned long long atomicOr(unsigned long long* address, unsigned long long value);
unsigned atomicAdd(unsigned* address, unsigned value);
int __reduce_min_sync(unsigned mask, int value);
int __reduce_max_sync(unsigned mask, int value);

float __fdividef(float a, float b);
float __int_as_float(int bits);
float __uint_as_float(unsigned bits);
unsigned __float_as_uint(float x);
float __frcp_rn(float x);

extern "C" {
float fabsf(float), expf(float), exp2f(float), expm1f(float), logf(float), log1pf(float), sqrtf(float),
    rsqrtf(float), tanhf(float), erff(float), sinf(float), cosf(float), floorf(float), ceilf(float),
    rintf(float), truncf(float), fmodf(float, float), powf(float, float), fmaxf(float, float),
    fminf(float, float), copysignf(float, float), fmaf(float, float, float), log2f(float), log10f(float),
    erfcf(float), lgammaf(float), tanf(float), asinf(float), acosf(float), atanf(float), sinhf(float),
    coshf(float), asinhf(float), acoshf(float), atanhf(float), atan2f(float, float), hypotf(float, float),
    copysignf(float, float);
double fabs(double), exp(double), expm1(double), log(double), log1p(double), sqrt(double), rsqrt(double),
    tanh(double), erf(double), sin(double), cos(double), floor(double), ceil(double), rint(double),
    trunc(double), fmod(double, double), pow(double, double), fma(double, double, double), log2(double),
    log10(double), erfc(double), lgamma(double), tan(double), asin(double), acos(double), atan(double),
    sinh(double), cosh(double), asinh(double), acosh(double), atanh(double), exp2(double),
    atan2(double, double), hypot(double, double), copysign(double, double);
}
