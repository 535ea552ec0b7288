// Convolution that reads its windows in place. `tile_convolutions` says how the operands lie.
//
// A work item is a tile: some pixels of the result, by 16 filters of one group. Its sums stay in the cache
// for the kernel's epilogue. The functions are kept out of line, so that a module's kernels share them.
#pragma once

#include "cpu/kernels/prelude.h"
#include "cpu/kernels/products.h"

constexpr int kAxes = 4;
constexpr int kTilePixels = 96;

/// For place `p` of the result, tap `t` reads position (p * stride + first_tap + t * tap_step) / phases of x,
/// if that is a whole number. So the places of one phase, which lie `phases` apart, use the same taps. Only a
/// transposed convolution has several.
struct Axis {
  Index places;
  Index phases;
  Index stride;
  Index taps;
  Index first_tap;
  Index tap_step;
  Index pitch;  ///< Elements from one position of x to the next.
};

struct Convolution {
  Axis axes[kAxes];  ///< The first is the batch.
  Index groups;
  Index filters;     ///< Of a group.
  Index channels;    ///< Of a group.
  Index run_length;  ///< The adjacent elements that a tap reads.
  Index blocks;      ///< Into which the pixels of each phase are cut.
};

template <class Element>
struct Tile {
  Index pixels;
  Index rows[kTilePixels];  ///< Each pixel's position among those of the result.
  Index first_filter;
  Index filters;
  alignas(64) Element sums[kTilePixels][kTileFilters];
};

/// Removes the last digit of `number`.
inline Index take_digit(Index& number, Index base) {
  const Index digit = number % base;
  number /= base;
  return digit;
}

inline Index ceil_div(Index a, Index b) {
  return (a + b - 1) / b;
}

/// Lists a block's pixels, and where in x their windows start. Returns how many there are.
inline Index list_pixels(const Convolution& convolution, const Index* phase, Index block, Index* rows,
                         Index* windows) {
  Index counts[kAxes];
  Index total = 1;
  for (int i = 0; i < kAxes; ++i) {
    counts[i] = ceil_div(convolution.axes[i].places - phase[i], convolution.axes[i].phases);
    total *= counts[i];
  }
  // Equal blocks, in whole strips.
  const Index block_pixels = ceil_div(total, convolution.blocks * kStripPixels) * kStripPixels;
  const Index first = block * block_pixels;
  const Index pixels = op::minimum(block_pixels, total - first);

  const Axis& across = convolution.axes[kAxes - 1];
  for (Index pixel = 0; pixel < pixels;) {
    Index rest = first + pixel;
    const Index left_in_line = counts[kAxes - 1] - rest % counts[kAxes - 1];
    Index row = 0;
    Index row_pitch = 1;
    Index window = 0;
    for (int i = kAxes - 1; i >= 0; --i) {
      const Axis& axis = convolution.axes[i];
      const Index place = take_digit(rest, counts[i]);
      row += (place * axis.phases + phase[i]) * row_pitch;
      row_pitch *= axis.places;
      window += place * axis.stride * axis.pitch;
    }
    for (const Index end = op::minimum(pixel + left_in_line, pixels); pixel < end; ++pixel) {
      rows[pixel] = row;
      windows[pixel] = window;
      row += across.phases;
      window += across.stride * across.pitch;
    }
  }
  return pixels;
}

/// Whether `phase` uses `tap`, and if so how far from a window's start it reads.
inline bool locate_tap(const Convolution& convolution, const Index* phase, Index tap, Index& offset) {
  offset = 0;
  for (int i = kAxes - 1; i >= 0; --i) {
    const Axis& axis = convolution.axes[i];
    const Index position = phase[i] + axis.first_tap + take_digit(tap, axis.taps) * axis.tap_step;
    if (position % axis.phases != 0) {
      return false;
    }
    offset += position / axis.phases * axis.pitch;
  }
  return true;
}

template <class Sum, class Element>
// NOLINTNEXTLINE(clang-diagnostic-unknown-attributes): GCC builds this.
[[gnu::noipa]] void sum_tile_as(const Convolution& convolution, Index item, const Element* x,
                                const Element* weights, Tile<Element>& tile) {
  // Sums are taken in pieces of this length, which rounds less, and keeps their weights in the L1 cache.
  constexpr Index kPieceLength = 256;

  const Index tiles = ceil_div(convolution.filters, kTileFilters);
  const Index tile_of_group = take_digit(item, tiles);
  const Index group = take_digit(item, convolution.groups);
  tile.first_filter = group * convolution.filters + tile_of_group * kTileFilters;
  tile.filters = op::minimum<Index>(kTileFilters, convolution.filters - tile_of_group * kTileFilters);

  Index phase[kAxes];
  Index taps = 1;
  for (int i = kAxes - 1; i >= 0; --i) {
    phase[i] = take_digit(item, convolution.axes[i].phases);
    taps *= convolution.axes[i].taps;
  }
  // Pixels that fill up the last strip read the first window of x.
  Index windows[kTilePixels] = {};
  tile.pixels = list_pixels(convolution, phase, item, tile.rows, windows);

  const Index length = convolution.run_length;
  x += group * convolution.channels;
  weights += (group * tiles + tile_of_group) * taps * length * kTileFilters;
  alignas(64) Sum totals[kTilePixels][kTileFilters] = {};
  for (Index tap = 0; tap < taps; ++tap) {
    Index offset = 0;
    if (!locate_tap(convolution, phase, tap, offset)) {
      continue;
    }
    for (Index start = 0; start < length; start += kPieceLength) {
      for (Index lane = 0; lane < tile.filters; lane += kStripLanes<Sum>) {
        add_products(x + offset + start, windows, tile.pixels,
                     weights + (tap * length + start) * kTileFilters + lane,
                     op::minimum(kPieceLength, length - start), &totals[0][lane]);
      }
    }
  }
  for (Index pixel = 0; pixel < tile.pixels; ++pixel) {
    for (int lane = 0; lane < kTileFilters; ++lane) {
      tile.sums[pixel][lane] = static_cast<Element>(totals[pixel][lane]);
    }
  }
}

/// Filters that would leave half of a strip's lanes empty are summed in double, which takes as many
/// multiplications.
template <class Element>
void sum_tile(const Convolution& convolution, Index item, const Element* x, const Element* weights,
              Tile<Element>& tile) {
  if (convolution.filters <= kStripLanes<double>) {
    sum_tile_as<double>(convolution, item, x, weights, tile);
  } else {
    sum_tile_as<Element>(convolution, item, x, weights, tile);
  }
}
