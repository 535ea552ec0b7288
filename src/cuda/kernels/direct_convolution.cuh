// Convolution in narrow groups, which would leave a tensor core's tiles nearly empty. Each thread sums a
// patch of pixels for a chunk of filters, and so uses every value that it loads several times.
//
// A Config has:
//   Element
//   Down and Across, each a SlidingAxis
//   kPlacesDown, kPlacesAcross: the size of a patch
//   kFilters: of all groups. kGroupFilters, kGroupChannels: of each
//   kLanes: the filters in a chunk. They are in one group, unless kIsDepthwise
//   kIsDepthwise: each group has one channel and one filter
//   kLoadedChannels: how many of a group's channels are loaded at once; or kLanes, if kIsDepthwise
//   kUnrolledLines: for the loop over the lines of x that a patch reads
#pragma once

#include "cuda/kernels/images.cuh"

/// How many positions of x so many places cover.
template <class Axis>
constexpr int span_of(int places) {
  return (places - 1) * Axis::kStride + (Axis::kTaps - 1) * Axis::kDilation + 1;
}

template <class Config>
using PatchSums = float[Config::kPlacesDown][Config::kPlacesAcross][1][Config::kLanes];

/// Up to 16 bytes, or zeros.
template <int kCount, class Element>
__forceinline__ void load_widened(float (&values)[kCount], const Element* from, bool exists) {
  using Stored = Vector<Element, kCount>;
  Stored stored;
  stored.words[0] = exists ? *reinterpret_cast<const typename Stored::Word*>(from) : typename Stored::Word{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = widen(stored.elements[i]);
  }
}

/// Adds to one line of a patch what one line of taps makes of `pixels`. `weights` is [taps, channels,
/// filters].
template <class Config, class Sums, class Pixels>
__forceinline__ void add_line(Sums& sums, const Pixels& pixels, const typename Config::Element* weights) {
  using Across = typename Config::Across;
  constexpr int kChannels = Config::kIsDepthwise ? 1 : Config::kLoadedChannels;
#pragma unroll
  for (int product = 0; product < Across::kTaps * kChannels; ++product) {
    const int tap = product / kChannels;
    const int channel = product % kChannels;
    float factors[Config::kLanes];
    load_widened(factors, weights + (tap * Config::kGroupChannels + channel) * Config::kFilters, true);
#pragma unroll
    for (int place = 0; place < Config::kPlacesAcross; ++place) {
      const auto& pixel = pixels[place * Across::kStride + tap * Across::kDilation];
#pragma unroll
      for (int lane = 0; lane < Config::kLanes; ++lane) {
        float& sum = sums[place][0][lane];
        sum = fmaf(pixel[Config::kIsDepthwise ? lane : channel], factors[lane], sum);
      }
    }
  }
}

/// `x` is one image, from the group's first channel on. (top, left) is the patch's first position in it.
template <class Config, class Element, class Index>
__forceinline__ void sum_patch(PatchSums<Config>& sums, const Images<Element, Index>& x, Index top,
                               Index left, const Element* weights) {
  using Down = typename Config::Down;
  using Across = typename Config::Across;
  constexpr int kLineWeights = Across::kTaps * Config::kGroupChannels * Config::kFilters;
  constexpr int kPixels = span_of<Across>(Config::kPlacesAcross);
  // With dilation, a patch has one line, and reads no others than its taps'.
  constexpr int kLines = Down::kDilation == 1 ? span_of<Down>(Config::kPlacesDown) : Down::kTaps;

#pragma unroll 1
  for (int channel = 0; channel < Config::kGroupChannels; channel += Config::kLoadedChannels) {
#pragma unroll(Config::kUnrolledLines)
    for (int line = 0; line < kLines; ++line) {
      const Index y = top + line * Down::kDilation;
      const Element* const start = x.data + channel + y * x.line_stride + left * x.pixel_stride;
      float pixels[kPixels][Config::kLoadedChannels];
#pragma unroll
      for (int i = 0; i < kPixels; ++i) {
        load_widened(pixels[i], start + i * x.pixel_stride, x.has(y, left + i));
      }
#pragma unroll
      for (int place = 0; place < Config::kPlacesDown; ++place) {
        const int tap = line - place * Down::kStride;
        if (tap >= 0 && tap < Down::kTaps) {
          add_line<Config>(sums[place], pixels, weights + tap * kLineWeights + channel * Config::kFilters);
        }
      }
    }
  }
}

/// `height` and `width` are the result's. matmul_epilogue.cuh describes `epilogue`; its rows are the pixels.
template <class Config, class Element, class Index, class Epilogue>
__forceinline__ void direct_convolution(Images<Element, Index> x, const Element* weights, Index height,
                                        Index width, const Epilogue& epilogue) {
  using Down = typename Config::Down;
  using Across = typename Config::Across;
  constexpr Index kChunks = Config::kFilters / Config::kLanes;
  const Index patches_down = natural_div<Index>(height + Config::kPlacesDown - 1, Config::kPlacesDown);
  const Index patches_across = natural_div<Index>(width + Config::kPlacesAcross - 1, Config::kPlacesAcross);

  // Patches follow each other downwards, since they then have the most in common.
  const Index thread = static_cast<Index>(blockIdx.x) * static_cast<Index>(blockDim.x) + threadIdx.x;
  const Index chunk = natural_mod(thread, kChunks);
  const Index patch = natural_div(thread, kChunks);
  const Index strip = natural_div(patch, patches_down);
  const Index top = natural_mod(patch, patches_down) * Config::kPlacesDown;
  const Index left = natural_mod(strip, patches_across) * Config::kPlacesAcross;
  const Index image = natural_div(strip, patches_across);
  if (image >= x.count) {
    return;
  }

  const Index filter = chunk * Config::kLanes;
  x.data +=
      image * x.image_stride + natural_div<Index>(filter, Config::kGroupFilters) * Config::kGroupChannels;
  PatchSums<Config> sums = {};
  wait_for_previous_kernel();
  sum_patch<Config>(sums, x, top * Down::kStride - Down::kPadBefore,
                    left * Across::kStride - Across::kPadBefore, weights + filter);

#pragma unroll
  for (int line = 0; line < Config::kPlacesDown; ++line) {
    const Index first_pixel = (image * height + op::minimum(top + line, height - 1)) * width;
    const bool has_line = top + line < height;
    const auto& line_sums = sums[line];
    start_then_finish<Config::kPlacesAcross>([&](int place) {
      const auto finish = epilogue(0, first_pixel + op::minimum(left + place, width - 1), chunk);
      return [&, finish, place] { finish(line_sums[place], has_line && left + place < width); };
    });
  }
}
