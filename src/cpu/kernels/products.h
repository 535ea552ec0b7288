// The inner loop of a convolution. A strip is as many pixels, by 64 bytes of sums, as fit in the registers.
#pragma once

#include "cpu/kernels/prelude.h"

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int kTileFilters = 16;
constexpr int kStripVectors = 64 / kVectorBytes;
constexpr int kStripPixels = 12 / kStripVectors;
template <class Sum>
constexpr int kStripLanes = 64 / sizeof(Sum);

template <class T, int kLanes>
struct VectorOf {
  /// It may lie at any element of an array.
  typedef T Type [[gnu::vector_size(kLanes * sizeof(T)), gnu::aligned(sizeof(T)), gnu::may_alias]];
};

/// totals[pixel][lane] += the sum over k of x[windows[pixel] + k] * weights[k][lane], for one strip's lanes,
/// and `pixels` rounded up to whole strips. The rows of `totals` and `weights` have kTileFilters elements. No
/// other kernel computes these sums again, so here a multiplication may be contracted with its addition.
template <class Sum, class Element>
// NOLINTNEXTLINE(clang-diagnostic-unknown-attributes): GCC builds this.
[[gnu::noipa, gnu::optimize("fp-contract=fast")]] void add_products(const Element* x, const Index* windows,
                                                                    Index pixels, const Element* weights,
                                                                    Index length, Sum* totals) {
  constexpr int kLanes = kVectorBytes / sizeof(Sum);
  using Sums = typename VectorOf<Sum, kLanes>::Type;
  using Elements = typename VectorOf<Element, kLanes>::Type;

  for (Index first = 0; first < pixels; first += kStripPixels) {
    Sums sums[kStripPixels][kStripVectors] = {};
    for (Index k = 0; k < length; ++k) {
      const auto* const row = reinterpret_cast<const Elements*>(weights + k * kTileFilters);
#pragma GCC unroll 12
      for (int pixel = 0; pixel < kStripPixels; ++pixel) {
        const Sum element = x[windows[first + pixel] + k];
#pragma GCC unroll 4
        for (int part = 0; part < kStripVectors; ++part) {
          sums[pixel][part] += __builtin_convertvector(row[part], Sums) * element;
        }
      }
    }
#pragma GCC unroll 12
    for (int pixel = 0; pixel < kStripPixels; ++pixel) {
      auto* const total = reinterpret_cast<Sums*>(totals + (first + pixel) * kTileFilters);
#pragma GCC unroll 4
      for (int part = 0; part < kStripVectors; ++part) {
        total[part] += sums[pixel][part];
      }
    }
  }
}
