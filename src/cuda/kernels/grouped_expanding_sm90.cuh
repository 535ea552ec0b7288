// A matmul with groups along k, of block-scaled operands. It expands them to bfloat16 as it goes.
//
// Only b passes through shared memory a second time: its bandwidth would not suffice for both. One thread
// fetches the packed steps. A warpgroup of expanders turns b's part of each into a transposed tile. The
// consumers expand their own rows of a, straight into the registers that wgmma reads.
//
// Besides what grouped_tiles.cuh lists, a Config has:
//   Packed: Float8E4M3, Float8E5M2, or UInt8 for two E2M1 codes
//   kRunLength: so many elements along k share a scale
//   kPackedRows: of 128 bytes, in each stage of the packed steps' queue, of which there are A::kStages
//   kExpanderRegisters, kFetcherRegisters
//   multiply(sums, a, b): one wgmma, with a in registers
#pragma once

#include "cuda/kernels/grouped_packed_step.cuh"

struct ScaledOperand {
  const TensorMap& elements;
  const TensorMap& scales;
  int last_run;  ///< From here on, a step's scales are all NaN.
  const Int64* first_runs;
};

/// A tile whose steps start at its group's origin, which may be before the group's own start.
struct ScaledTile : GroupedTile {
  int origin;

  int steps() const {
    return depth > 0 ? natural_div(first_k + depth - origin + kStepDepth - 1, kStepDepth) : 0;
  }
};

/// Stands in for `epilogue` where both the rows and the columns of the sums are in the order of fragments. A
/// thread then has four neighbouring columns from each half of a strip. It swaps one four with its neighbour.
template <class Config, class Epilogue>
__forceinline__ auto start_in_order(const Epilogue& epilogue, const GroupedSizes& sizes, int group, int row,
                                    int chunk) {
  constexpr int kFour = Config::kLanes / 2;
  const bool is_odd = threadIdx.x % 2 != 0;
  const int own_row = evens_first(row);
  const int own_chunk = chunk - natural_mod(chunk, 4) + natural_mod(chunk, 4) / 2 + (is_odd ? 2 : 0);
  const int chunks = natural_div(sizes.n, Config::kLanes);
  const bool exists =
      (Config::kFillsRows || own_row < sizes.m) && (Config::kFillsColumns || own_chunk < chunks);
  const auto finish = epilogue(group, exists ? own_row : 0, exists ? own_chunk : 0);
  return [=](const auto& values, bool is_own) {
    float ordered[1][Config::kLanes];
#pragma unroll
    for (int lane = 0; lane < kFour; ++lane) {
      const float first = values[0][lane / 2 + lane % 2 * 2];
      const float second = values[0][kFour + lane / 2 + lane % 2 * 2];
      const float received = exchange_with_lane_xor(is_odd ? first : second, 1);
      ordered[0][lane] = is_odd ? received : first;
      ordered[0][kFour + lane] = is_odd ? second : received;
    }
    finish(ordered, is_own && exists);
  };
}

template <class Config>
class ExpandingMatmul {
 public:
  static constexpr int kConsumerWarps = Config::kWarpgroups * kWarpsInGroup;

  ExpandingMatmul(char* shared, const GroupedTiles<Config>& tiles, const Int64* origins)
      : shared_(shared),
        packed_{shared_address(shared), shared_address(shared) + PackedQueue::kBytes + QueueB::kBytes},
        b_{packed_.tiles + PackedQueue::kBytes, packed_.barriers + PackedQueue::kBarrierBytes},
        tiles_(tiles),
        origins_(origins) {}

  /// Called by a whole warp.
  void initialize() const {
    packed_.initialize(kConsumerWarps + kWarpsInGroup);
    b_.initialize(kConsumerWarps, /*producers=*/kWarpsInGroup);
  }

  /// Run by one thread.
  __forceinline__ void fetch(const ScaledOperand& a, const ScaledOperand& b) {
    while (tiles_.template advance</*kIsWholeWarp=*/false>()) {
      const ScaledTile tile = current_tile();
      const auto first_run_of_a = static_cast<int>(a.first_runs[tile.group]);
      const auto first_run_of_b = static_cast<int>(b.first_runs[tile.group]);
#pragma unroll 1
      for (int step = 0; step < tile.steps(); ++step, packed_.advance()) {
        const int k = tile.origin + step * kStepDepth;
        packed_.claim(Layout::kCopiedBytes);
        fetch_lines<0, Config::kTileRows>(a, tile.row, k, first_run_of_a + step * Layout::kRuns);
        fetch_lines<Config::kTileRows, Config::kTileColumns>(b, tile.column, k,
                                                             first_run_of_b + step * Layout::kRuns);
      }
    }
  }

  __forceinline__ void expand_b(int warp) {
    while (tiles_.advance()) {
      const ScaledTile tile = current_tile();
      const PackedReader<Config> reader(shared_, Config::kTileRows + warp * kFragmentLines, tile.origin);
#pragma unroll 1
      for (int step = 0; step < tile.steps(); ++step, packed_.advance(), b_.advance()) {
        packed_.filled().wait(packed_.parity);
        const int first = tile.first_k - tile.origin - step * kStepDepth;
        if (first > 0 || first + tile.depth < kStepDepth) {
          clear_other_places<Config>(shared_ + packed_.stage * PackedQueue::kTileBytes, first,
                                     first + tile.depth, tile.origin);
          asm volatile("bar.sync 1, %0;" ::"n"(kWarpgroupSize) : "memory");
        }
        const HalfStep halves[] = {reader.read(packed_.stage, 0), reader.read(packed_.stage, 1)};
        b_.emptied().wait(b_.parity ^ 1);
        store_half_of_b(halves[0], warp, 0);
        store_half_of_b(halves[1], warp, 1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        release<typename Config::B>(b_.filled());
        release<typename Config::A>(packed_.emptied());
      }
    }
  }

  template <class Epilogue>
  __forceinline__ void consume(int warp, const GroupedSizes& sizes, const Epilogue& epilogue) {
    const auto in_order = [&](int group, int row, int chunk) {
      return start_in_order<Config>(epilogue, sizes, group, row, chunk);
    };
    // Only `start_in_order` knows which rows and columns exist, so the finisher is told of whole fragments.
    GroupedSizes padded = sizes;
    padded.n = rounded_up(sizes.n, 4 * Config::kLanes);
    const int warp_row = natural_div(warp, kWarpsInGroup) * Config::kSlabs * kSlabRows +
                         natural_mod(warp, kWarpsInGroup) * kFragmentLines;
    while (tiles_.advance()) {
      ScaledTile tile = current_tile();
      tile.rows = rounded_up(tile.rows, kFragmentLines);
      TileSums<Config> sums = {};
      finish_tile<Config, /*kExchanges=*/false>(
          sums, tile, warp_row, padded, [&] { multiply_tile(sums, tile, warp_row); }, in_order);
    }
  }

 private:
  using Layout = PackedLayout<Config>;
  using HalfStep = PackedHalf<Config>;
  using PackedQueue = TileQueue<Config::kPackedRows, Config::A::kStages>;
  using QueueB = TileQueue<Config::kTileColumns, Config::B::kStages>;
  static_assert(Layout::scale_row(Layout::kLines) <= Config::kPackedRows);
  static_assert(Config::kSlabs == HalfStep::kPanels && Config::kTileColumns == Layout::kBoxLines);

  ScaledTile current_tile() const {
    const GroupedTile tile = tiles_.tile();
    return {tile, static_cast<int>(origins_[tile.group])};
  }

  template <int kFirstLine, int kLines>
  void fetch_lines(const ScaledOperand& operand, int first, int k, int run) const {
#pragma unroll
    for (int line = 0; line < kLines; line += Layout::kBoxLines) {
      copy_box(packed_.tile() + Layout::box_row(kFirstLine + line) * kTileRowBytes, operand.elements,
               first + line, natural_div(k, Layout::kElementsInByte), 0, packed_.filled());
    }
    copy_box(packed_.tile() + Layout::scale_row(kFirstLine) * kTileRowBytes, operand.scales, 0,
             op::minimum(run, operand.last_run), natural_div(first, kPanelWidth), packed_.filled());
  }

  __forceinline__ void store_half_of_b(const HalfStep& packed, int warp, int half) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int column = warp * kFragmentLines + lane / 8 % 2 * 8;
#pragma unroll
    for (int panel = 0; panel < HalfStep::kPanels; ++panel) {
#pragma unroll
      for (int k = 0; k < kHalfStepDepth; k += kFragmentDepth) {
        const int row = panel * kStepDepth + half * kHalfStepDepth + k + lane / 16 * 8 + lane % 8;
        const Fragments expanded = packed.expand(panel, k);
        const UInt32* pairs = expanded.registers;
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         b_.tile() + swizzled_offset(row, column * sizeof(BFloat16))),
                     "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                     : "memory");
      }
    }
  }

  /// Returns once the half before has been multiplied. Each wgmma is issued as soon as its fragments are
  /// ready.
  __forceinline__ void multiply_half(TileSums<Config>& sums, const HalfStep& packed, int half) const {
    constexpr int kElementsInUnit = kUnitBytes / sizeof(BFloat16);
    constexpr int kWgmmas = kHalfStepDepth / kFragmentDepth * Config::kSlabs;
#pragma unroll
    for (int k = 0; k < kHalfStepDepth; k += kFragmentDepth) {
      const UInt64 b =
          descriptor_from<typename Config::B>(b_.tile(), (half * kHalfStepDepth + k) / kElementsInUnit);
#pragma unroll
      for (int slab = 0; slab < Config::kSlabs; ++slab) {
        Fragments a = packed.expand(slab, k);
        // Or the conversions could sink below the fence.
        UInt32* pairs = a.registers;
        asm volatile("" : "+r"(pairs[0]), "+r"(pairs[1]), "+r"(pairs[2]), "+r"(pairs[3])::"memory");
        begin_wgmma();
        Config::multiply(sums[slab], a.registers, b);
        commit_wgmma();
        wait_for_wgmma<kWgmmas - 1>();
      }
    }
  }

  /// Once b's tile is there, so is the packed step, cleared. Each half is read while the one before is
  /// multiplied.
  __forceinline__ void multiply_tile(TileSums<Config>& sums, const ScaledTile& tile, int warp_row) {
    const int steps = __shfl_sync(kWholeWarp, tile.steps(), 0);
    if (steps == 0) {
      return;
    }
    const PackedReader<Config> reader(shared_, warp_row, tile.origin);
    Barrier used_b = b_.emptied();
    b_.filled().wait(b_.parity);
    HalfStep first = reader.read(packed_.stage, 0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const HalfStep second = reader.read(packed_.stage, 1);
      multiply_half(sums, first, 0);
      if (step > 0) {
        release<typename Config::B>(used_b);
      }
      used_b = b_.emptied();
      const Barrier used_packed = packed_.emptied();
      packed_.advance();

      QueueB next_b = b_;
      next_b.advance();
      if (step + 1 < steps) {
        next_b.filled().wait(next_b.parity);
      }
      first = reader.read(packed_.stage, 0);  // After the last step, it is not used.
      multiply_half(sums, second, 1);
      release<typename Config::A>(used_packed);
      b_ = next_b;
    }
    wait_for_wgmma<0>();
    keep_order();
#pragma unroll
    for (auto& slab : sums) {
      hold_registers(slab);
    }
    release<typename Config::B>(used_b);
  }

  char* shared_;
  PackedQueue packed_;
  QueueB b_;
  GroupedTiles<Config> tiles_;
  const Int64* origins_;
};

/// The consumer warpgroups come first in the block, then the expanders, then that of the fetching thread.
template <class Config, class Epilogue>
__forceinline__ void grouped_matmul(const ScaledOperand& a, const ScaledOperand& b, const Int64* origins,
                                    const Int64* ends, GroupedSizes sizes, const Epilogue& epilogue) {
  extern __shared__ __align__(1024) char shared[];
  ExpandingMatmul<Config> matmul(shared, {ends, sizes}, origins);
  const int warp = uniform_warp();
  const int helper = warp - ExpandingMatmul<Config>::kConsumerWarps;
  if (warp == 0) {
    matmul.initialize();
  }
  __syncthreads();
  wait_for_previous_kernel();

  if (helper < 0) {
    grow_registers<Config::kConsumerRegisters>();
    matmul.consume(warp, sizes, epilogue);
  } else if (helper < kWarpsInGroup) {
    shrink_registers<Config::kExpanderRegisters>();
    matmul.expand_b(helper);
  } else {
    shrink_registers<Config::kFetcherRegisters>();
    if (helper == kWarpsInGroup && is_elected()) {
      matmul.fetch(a, b);
    }
  }
}
