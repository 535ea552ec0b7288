// One step of both block-scaled operands in shared memory, and its expansion to bfloat16 fragments.
// ir/grouped_matmul.h describes the operands, and grouped_expanding_sm90.cuh the Config.
//
// A *line* is a row of the result for a, and a column for b. A step has those of a's tile and then those of
// b's. ldmatrix takes the bytes of two neighbouring lines for one element. So of every 16, a fragment's first
// 8 rows are the even lines, and its last 8 the odd ones.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/grouped_matmul_sm90.cuh"

constexpr int kFragmentLines = 16;
constexpr int kFragmentDepth = 16;
constexpr int kHalfStepDepth = kStepDepth / 2;

/// What comes at `position`, if every 16 are ordered with the even ones first.
inline int evens_first(int position) {
  return position - natural_mod(position, 16) + 2 * natural_mod(position, 8) + natural_div(position, 8) % 2;
}

/// The offset of a byte in a tile with the 128-byte swizzle.
inline int swizzled_offset(int row, int byte) {
  return row * kTileRowBytes + (byte ^ (natural_mod(row, 8) * kUnitBytes));
}

/// Of bfloat16.
inline UInt32 multiply_pairs(UInt32 a, UInt32 b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// Two neighbouring lines, each at two places along k, as pairs of bfloat16.
struct LinePairs {
  UInt32 even;
  UInt32 odd;
};

/// The bytes are both lines at one place, and then both at the next.
template <class Packed>
LinePairs widen_float8(UInt32 bytes) {
  Vector<Half, 4> halves;
#define CASTIRON_WIDEN(type)                                                                              \
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2." type " %0, low; cvt.rn.f16x2." type \
      " %1, high; }"                                                                                      \
      : "=r"(halves.words[0].x), "=r"(halves.words[0].y)                                                  \
      : "r"(bytes))
  if constexpr (kSame<Packed, Float8E4M3>) {
    CASTIRON_WIDEN("e4m3x2");
  } else {
    CASTIRON_WIDEN("e5m2x2");
  }
#undef CASTIRON_WIDEN
  const auto pair_of = [](Half first, Half second) {
    return pack_pair<BFloat16>(widen(first), widen(second));
  };
  return {pair_of(halves.elements[0], halves.elements[2]), pair_of(halves.elements[1], halves.elements[3])};
}

/// The same for the E2M1 codes in the low or high halves of the bytes.
inline LinePairs widen_codes(UInt32 bytes, bool is_high) {
  // One multiplication moves the sign and the magnitude to their places. That is the value over 2^126.
  constexpr UInt32 kToBothPlaces = (1 << 12) + (1 << 6);
  constexpr UInt32 kSignsAndMagnitudes = 0x81c081c0;
  constexpr UInt32 kTwoToThe126 = 0x7e807e80;
  const int shift = is_high ? 4 : 0;
  const auto pair_of = [&](UInt32 line) {
    const UInt32 codes = line & (0x000f000f << shift);
    return multiply_pairs(codes * (kToBothPlaces >> shift) & kSignsAndMagnitudes, kTwoToThe126);
  };
  return {pair_of(bytes), pair_of(bytes >> 8)};
}

/// The scales are the even line's and the odd line's.
inline LinePairs scaled(LinePairs pairs, UInt32 scales) {
  asm("{ .reg .b16 even, odd; .reg .b32 twice; mov.b32 {even, odd}, %2;\n"
      "mov.b32 twice, {even, even}; mul.rn.bf16x2 %0, %0, twice;\n"
      "mov.b32 twice, {odd, odd}; mul.rn.bf16x2 %1, %1, twice; }"
      : "+r"(pairs.even), "+r"(pairs.odd)
      : "r"(scales));
  return pairs;
}

/// Where a step's parts lie in a stage, in rows of 128 bytes.
template <class Config>
struct PackedLayout {
  static constexpr bool kIsFourBits = kSame<typename Config::Packed, UInt8>;
  static constexpr int kLines = Config::kTileRows + Config::kTileColumns;
  static constexpr int kRuns = kStepDepth / Config::kRunLength;

  // The elements come in boxes of 128 lines. 4-bit ones may start in the middle of a byte.
  static constexpr int kBoxLines = kTileRowBytes;
  static constexpr int kElementsInByte = kIsFourBits ? 2 : 1;
  static constexpr int kCopiedBoxRows = kIsFourBits ? kStepDepth / 2 + 1 : kStepDepth;
  static constexpr int box_row(int line) { return line / kBoxLines * kStepDepth; }
  // The scales follow, in panels with a row for each run.
  static constexpr int scale_row(int line) { return box_row(kLines) + line / kPanelWidth * kRuns; }

  static constexpr int kCopiedBytes =
      (kLines / kBoxLines * kCopiedBoxRows + kLines / kPanelWidth * kRuns) * kTileRowBytes;
};

/// Zeroes all of a step but the places from `first` to `end` along k: other groups' may hold anything. Called
/// by a warpgroup. `origin` is where the tile's first step starts.
template <class Config>
__forceinline__ void clear_other_places(char* step, int first, int end, int origin) {
  using Layout = PackedLayout<Config>;
  using Unit = Vector<UInt32, kUnitBytes / 4>;
  constexpr int kUnitsInRow = kTileRowBytes / kUnitBytes;
  const auto is_own = [&](int place) { return place >= first && place < end; };
  const auto kept_in = [&](int row) -> UInt32 {
    if (row >= Layout::scale_row(0)) {  // A scale of NaN would spoil the zeros.
      return (row - Layout::scale_row(0)) % Layout::kRuns * Config::kRunLength < end ? ~0U : 0;
    }
    const int place =
        row % kStepDepth * Layout::kElementsInByte - natural_mod(origin, Layout::kElementsInByte);
    return (is_own(place) ? 0x0f0f0f0f : 0) | (is_own(place + Layout::kElementsInByte - 1) ? 0xf0f0f0f0 : 0);
  };
#pragma unroll 1
  for (int unit = threadIdx.x % kWarpgroupSize; unit < Layout::scale_row(Layout::kLines) * kUnitsInRow;
       unit += kWarpgroupSize) {
    if (const UInt32 kept = kept_in(natural_div(unit, kUnitsInRow)); kept != ~0U) {
      auto* words = reinterpret_cast<UInt32*>(step + unit * kUnitBytes);
      Unit bits = kept == 0 ? Unit{} : Unit::load(words);
#pragma unroll
      for (UInt32& word : bits.elements) {
        word &= kept;
      }
      bits.store(words);
    }
  }
}

/// A warp's share of a box, half a step deep: 16 lines of each of the two panels.
template <class Config>
struct PackedHalf {
  static constexpr int kPanels = 2;
  static constexpr int kRuns = kHalfStepDepth / Config::kRunLength;

  Fragments bytes[kPanels];
  UInt32 scales[kPanels][kRuns];

  /// 16 deep, from `k` on.
  __forceinline__ Fragments expand(int panel, int k) const {
    const UInt32* both = bytes[panel].registers + k / 8;
    const UInt32 scale = scales[panel][k / Config::kRunLength];
    const LinePairs first = scaled(widen_elements(both[0], /*is_second=*/false), scale);
    const LinePairs second = scaled(widen_elements(both[1], /*is_second=*/true), scale);
    return {first.even, first.odd, second.even, second.odd};
  }

  static LinePairs widen_elements(UInt32 bytes, bool is_second) {
    if constexpr (PackedLayout<Config>::kIsFourBits) {
      return widen_codes(bytes, /*is_high=*/is_second);
    } else {
      return widen_float8<typename Config::Packed>(bytes);
    }
  }
};

/// Reads a warp's share of each step of one tile.
template <class Config>
class PackedReader {
 public:
  /// The share starts at `first_line`, in a box's first panel. The tile's first step starts at `origin`.
  PackedReader(const char* stages, int first_line, int origin) : stages_(stages) {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    // Of every 16 codes, the fragments take first those in the low halves of bytes, and then the others. Any
    // order of k will do, since both operands have it.
    const int starts_high = natural_mod(origin, 2);
    const int row = Layout::kIsFourBits ? ((evens_first(lane) ^ starts_high) + starts_high) / 2 : lane;
    const int in_panel = natural_mod(first_line, kPanelWidth);
    // The shuffles stop ptxas from working these out again at every step.
    elements_ = __shfl_sync(kWholeWarp, swizzled_offset(Layout::box_row(first_line) + row, in_panel), lane);
    scales_ = __shfl_sync(
        kWholeWarp,
        swizzled_offset(Layout::scale_row(first_line), (in_panel + lane / 4 * 2) * sizeof(BFloat16)), lane);
  }

  __forceinline__ PackedHalf<Config> read(int stage, int half) const {
    constexpr int kHalfBytes = kHalfStepDepth / Layout::kElementsInByte * kTileRowBytes;
    const int start = stage * Config::kPackedRows * kTileRowBytes;
    PackedHalf<Config> packed;
#pragma unroll
    for (int panel = 0; panel < packed.kPanels; ++panel) {
      packed.bytes[panel] = load_fragments</*kTransposed=*/true>(
          stages_ + ((start + elements_) ^ (panel * kPanelWidth)) + half * kHalfBytes);
#pragma unroll
      for (int run = 0; run < packed.kRuns; ++run) {
        const int row = panel * Layout::kRuns + half * packed.kRuns + run;
        packed.scales[panel][run] = *reinterpret_cast<const UInt32*>(
            stages_ + ((start + scales_) ^ (row * kUnitBytes)) + row * kTileRowBytes);
      }
    }
    return packed;
  }

 private:
  using Layout = PackedLayout<Config>;

  const char* stages_;
  // This lane's offsets in a stage, for the first panel's first half.
  int elements_;
  int scales_;
};
