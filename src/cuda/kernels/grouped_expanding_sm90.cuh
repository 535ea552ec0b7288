// A matmul with groups along k, of block-scaled operands. The producer warps expand them to bfloat16 on their
// way to the mainloop's queues. ir/grouped_matmul.h describes the operands.
//
// Each producer warp takes a few rows of every step. They lie within one run, and so have the same scales. It
// fetches their bytes through a queue of its own.
//
// Besides what grouped_tiles.cuh lists, a Config has:
//   Packed: Float8E4M3, Float8E5M2, or UInt8 for two E2M1 codes
//   kExpanderWarps, kExpanderRegisters: of the producers
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/grouped_matmul_sm90.cuh"

constexpr int kRunLength = 16;
constexpr int kBoxWidth = kTileRowBytes;  // Of the packed operands.
constexpr int kPackedStages = 3;

struct ScaledOperand {
  const TensorMap& map;
  const BFloat16* scales;
  int runs;
  int pitch;  ///< Of the scales.
  const Int64* first_runs;
  const Int64* origins;  ///< The same for both operands.
};

/// Tiles whose steps start at their group's origin.
template <class Config>
struct TilesFromOrigins : GroupedTiles<Config> {
  const Int64* origins;

  GroupedTile tile() const {
    GroupedTile tile = GroupedTiles<Config>::tile();
    const int origin = __shfl_sync(kWholeWarp, static_cast<int>(origins[tile.group]), 0);
    tile.depth += tile.depth > 0 ? tile.first_k - origin : 0;
    tile.first_k = origin;
    return tile;
  }

  /// Where the group itself starts.
  int first_own_k() const { return GroupedTiles<Config>::tile().first_k; }
};

inline UInt32 multiply_pairs(UInt32 a, UInt32 b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// The low or high two of a word's four elements, as bfloat16. Each byte holds one: an E2M1 code in its low
/// half.
template <class Packed>
UInt32 widen_pair(UInt32 word, bool is_high) {
  if constexpr (kSame<Packed, UInt8>) {
    // The sign and the magnitude move to their places. That is the value over 2^126.
    constexpr UInt32 kTwoToThe126 = 0x7e807e80;
    const UInt32 codes = __byte_perm(word, 0, is_high ? 0x4342 : 0x4140);
    return multiply_pairs(codes * ((1 << 12) + (1 << 6)) & 0x81c081c0, kTwoToThe126);
  } else {
    const auto pair = static_cast<UInt16>(is_high ? word >> 16 : word);
    UInt32 halves = 0;
    if constexpr (kSame<Packed, Float8E4M3>) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    } else {
      asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
    }
    return pack_pair<BFloat16>(widen(Half{static_cast<UInt16>(halves)}),
                               widen(Half{static_cast<UInt16>(halves >> 16)}));
  }
}

/// The offset of a byte in a tile with the 128-byte swizzle.
inline int swizzled(int row, int byte) {
  return row * kTileRowBytes + (byte ^ (row % 8 * 16));
}

/// One producer warp. A lane takes 8 columns of each box, in every other one of the warp's rows.
template <class Config>
class Expander {
 public:
  static constexpr int kBoxesOfA = Config::kTileRows / kBoxWidth;
  static constexpr int kBoxes = kBoxesOfA + Config::kTileColumns / kBoxWidth;
  static constexpr int kRows = kStepDepth / Config::kExpanderWarps;
  using Queue = TileQueue<kBoxes * kRows, kPackedStages>;

  Expander(const ScaledOperand& a, const ScaledOperand& b, Queue queue, char* shared, int warp,
           const TilesFromOrigins<Config>& tiles)
      : a_(a), b_(b), shared_(shared), own_k_(warp * kRows), fetched_(queue), fetched_tiles_(tiles) {}

  template <class QueueA, class QueueB>
  __forceinline__ void run(QueueA a, QueueB b, TilesFromOrigins<Config> tiles) {
    Queue packed = fetched_;
#pragma unroll 1
    for (int stage = 0; stage < kPackedStages; ++stage) {
      fetch_next();
    }
    while (tiles.advance()) {
      const GroupedTile tile = tiles.tile();
      const int first_runs[] = {static_cast<int>(a_.first_runs[tile.group]),
                                static_cast<int>(b_.first_runs[tile.group])};
      const int start = tiles.first_own_k();
      Scales next = scales_at(tile, first_runs, own_k_);
#pragma unroll 1
      for (int k = own_k_; k - own_k_ < tile.depth;
           k += kStepDepth, packed.advance(), a.advance(), b.advance()) {
        const Scales scales = next;
        next = scales_at(tile, first_runs, k + kStepDepth);
        packed.filled().wait(packed.parity);
        a.emptied().wait(a.parity ^ 1);
        b.emptied().wait(b.parity ^ 1);
        const auto panels_of = [&](int box) {
          return box < kBoxesOfA ? a.tile() + box * kBoxBytes : b.tile() + (box - kBoxesOfA) * kBoxBytes;
        };
        const int first_k = tile.first_k + k;
#pragma unroll
        for (int box = 0; box < kBoxes; ++box) {
          expand(packed.tile() + box * kRows * kTileRowBytes, panels_of(box), first_k, scales.of_box[box]);
        }
        if (first_k < start || k + kRows > tile.depth) {
          clear_others(panels_of, start - first_k, tile.depth - k);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (is_elected()) {
          a.filled().arrive();
          b.filled().arrive();
        }
        fetch_next();
      }
    }
  }

 private:
  static constexpr bool kIsFourBits = kSame<typename Config::Packed, UInt8>;
  /// The rows of 4-bit elements may start in the middle of a byte.
  static constexpr int kPackedRows = kIsFourBits ? kRows / 2 + 1 : kRows;
  static constexpr int kPanelBytes = kStepDepth * kTileRowBytes;
  static constexpr int kBoxBytes = kBoxWidth / kPanelWidth * kPanelBytes;  // Once expanded.
  static constexpr int kLaneColumns = 8;

  using Pairs = Vector<UInt32, kLaneColumns / 2>;

  struct Scales {
    Pairs of_box[kBoxes];
  };

  static int own_column() { return static_cast<int>(threadIdx.x % 16) * kLaneColumns; }
  static int own_row() { return static_cast<int>(threadIdx.x % kWarpSize / 16); }

  const ScaledOperand& operand_of(int box) const { return box < kBoxesOfA ? a_ : b_; }

  static int first_column(const GroupedTile& tile, int box) {
    return box < kBoxesOfA ? tile.row + box * kBoxWidth : tile.column + (box - kBoxesOfA) * kBoxWidth;
  }

  template <class T>
  T* at(UInt32 address) const {
    return reinterpret_cast<T*>(shared_ + (address - shared_address(shared_)));
  }

  void fetch_next() {
    for (fetched_k_ += kStepDepth; fetched_k_ >= fetched_tile_.depth; fetched_k_ = 0) {
      if (has_fetched_all_ || !fetched_tiles_.advance()) {
        has_fetched_all_ = true;
        return;
      }
      fetched_tile_ = fetched_tiles_.tile();
    }
    if (is_elected()) {
      const int row = natural_div(fetched_tile_.first_k + fetched_k_ + own_k_, kIsFourBits ? 2 : 1);
      fetched_.filled().arrive_and_expect(kBoxes * kPackedRows * kTileRowBytes);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        copy_box(fetched_.tile() + box * kRows * kTileRowBytes, operand_of(box).map,
                 first_column(fetched_tile_, box), row, 0, fetched_.filled());
      }
    }
    fetched_.advance();
  }

  Scales scales_at(const GroupedTile& tile, const int (&first_runs)[2], int k) const {
    Scales scales;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const ScaledOperand& operand = operand_of(box);
      const Int64 run =
          op::minimum(first_runs[box < kBoxesOfA ? 0 : 1] + natural_div(k, kRunLength), operand.runs - 1);
      const int column = op::minimum(first_column(tile, box) + own_column(), operand.pitch - kLaneColumns);
      scales.of_box[box] =
          Pairs::load(reinterpret_cast<const UInt32*>(operand.scales + run * operand.pitch + column));
    }
    return scales;
  }

  /// This lane's place in one of the warp's rows of an expanded box.
  UInt32* place_in(UInt32 panels, int row) const {
    return at<UInt32>(panels + own_column() / kPanelWidth * kPanelBytes + own_k_ * kTileRowBytes +
                      swizzled(row, own_column() % kPanelWidth * 2));
  }

  __forceinline__ void expand(UInt32 box, UInt32 panels, int first_k, const Pairs& scales) const {
    using Bytes = Vector<UInt32, kLaneColumns / 4>;
    const int first_element = own_row() + (kIsFourBits ? natural_mod(first_k, 2) : 0);
    Bytes bytes[kRows / 2];
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const int row = kIsFourBits ? i + first_element / 2 : 2 * i + first_element;
      bytes[i] = Bytes::load(at<UInt32>(box + swizzled(row, own_column())));
    }
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      Pairs pairs;
#pragma unroll
      for (int pair = 0; pair < kLaneColumns / 2; ++pair) {
        const UInt32 word = bytes[i].elements[pair / 2];
        const UInt32 elements = kIsFourBits ? word >> (first_element % 2 * 4) & 0x0f0f0f0f : word;
        pairs.elements[pair] = multiply_pairs(widen_pair<typename Config::Packed>(elements, pair % 2 != 0),
                                              scales.elements[pair]);
      }
      pairs.store(place_in(panels, 2 * i + own_row()));
    }
  }

  /// Of the warp's rows, only those from `first` to `end` are the group's. The others may hold anything.
  template <class PanelsOf>
  __forceinline__ void clear_others(const PanelsOf& panels_of, int first, int end) const {
#pragma unroll 1
    for (int row = own_row(); row < kRows; row += 2) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        if (row < first || row >= end) {
          Pairs{}.store(place_in(panels_of(box), row));
        }
      }
    }
  }

  const ScaledOperand& a_;
  const ScaledOperand& b_;
  char* shared_;
  int own_k_;  // Within each step.

  // The fetches run some steps ahead.
  Queue fetched_;
  TilesFromOrigins<Config> fetched_tiles_;
  GroupedTile fetched_tile_ = {};
  int fetched_k_ = 0;
  bool has_fetched_all_ = false;
};

template <class Config, class Epilogue>
__forceinline__ void grouped_matmul(const ScaledOperand& scaled_a, const ScaledOperand& scaled_b,
                                    const Int64* ends, GroupedSizes sizes, const Epilogue& epilogue) {
  using QueueA = TileQueue<Config::kTileRows, Config::A::kStages>;
  using QueueB = TileQueue<Config::kTileColumns, Config::B::kStages>;
  using PackedQueue = typename Expander<Config>::Queue;
  constexpr int kConsumerWarps = Config::kWarpgroups * kWarpsInGroup;

  extern __shared__ __align__(1024) char shared[];
  const int warp = uniform_warp();
  const int producer = warp - kConsumerWarps;
  const UInt32 packed_tiles = shared_address(shared) + QueueA::kBytes + QueueB::kBytes;
  const UInt32 barriers = packed_tiles + Config::kExpanderWarps * PackedQueue::kBytes;
  const QueueA a{shared_address(shared), barriers};
  const QueueB b{shared_address(shared) + QueueA::kBytes, a.barriers + QueueA::kBarrierBytes};
  const PackedQueue packed{packed_tiles + producer * PackedQueue::kBytes,
                           b.barriers + QueueB::kBarrierBytes + producer * PackedQueue::kBarrierBytes};
  const TilesFromOrigins<Config> tiles{{ends, sizes}, scaled_a.origins};

  if (producer >= 0) {
    packed.initialize(1);
  } else if (warp == 0) {
    a.initialize(kConsumerWarps, Config::kExpanderWarps);
    b.initialize(kConsumerWarps, Config::kExpanderWarps);
  }
  __syncthreads();

  if (producer >= 0) {
    shrink_registers<Config::kExpanderRegisters>();
    wait_for_previous_kernel();
    Expander<Config>(scaled_a, scaled_b, packed, shared, producer, tiles).run(a, b, tiles);
  } else {
    grow_registers<Config::kConsumerRegisters>();
    consume_grouped<Config>(a, b, warp, tiles, sizes, epilogue);
  }
}
