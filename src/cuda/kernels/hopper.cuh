// sm_90's barriers, tensor copies and warpgroup matrix instructions.
#pragma once

#include "cuda/kernels/prelude.cuh"

constexpr int kWarpgroupSize = 128;

/// A CUtensorMap.
struct alignas(64) TensorMap {
  UInt64 opaque[16];
};

/// An mbarrier in shared memory. It passes from one phase to the next once all its arrivals and bytes are in.
struct Barrier {
  UInt32 address;

  void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  /// Arrives at this barrier's counterpart in a block of the cluster.
  void arrive_in_block(int rank) const {
    asm volatile(
        "{\n"
        ".reg .b32 remote;\n"
        "mapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];\n"
        "}" ::"r"(address),
        "r"(rank)
        : "memory");
  }

  void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Waits until the phase of this parity is over. On a new barrier, parity 1 already is.
  void wait(int parity) const {
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry;\n"
        "}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Lets the copy engine see barriers that this thread has initialised.
inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

/// This warp's place in its block. The shuffle shows the compiler that all its lanes agree.
inline int uniform_warp() {
  return __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpSize), 0);
}

/// True in one lane of the warp. Unlike a test of the lane, this lets the compiler use uniform registers.
inline bool is_elected() {
  int elected = 0;
  asm volatile("{\n.reg .pred chosen;\nelect.sync _|chosen, 0xffffffff;\nselp.b32 %0, 1, 0, chosen;\n}"
               : "=r"(elected));
  return elected != 0;
}

inline void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/// Lets two warpgroups take turns, through named barriers 1 and 2.
struct Turns {
  int warpgroup;

  void wait() const { asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory"); }
  void pass() const { asm volatile("bar.arrive %0, 256;" ::"r"(2 - warpgroup) : "memory"); }
};

inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts copying a box of a three-dimensional tensor to shared memory. Coordinates run from the innermost
/// axis.
inline void copy_box(UInt32 destination, const TensorMap& map, int x, int y, int z, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], "
      "[%5];" ::"r"(destination),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(arrived.address)
      : "memory");
}

// A tile in shared memory has rows of 128 bytes, in the copy engine's 128-byte swizzle, and starts at a
// multiple of 1024 bytes.
constexpr int kTileRowBytes = 128;

/// Describes such a tile, from `address` on along its rows, to wgmma.
inline UInt64 tile_descriptor(UInt32 address) {
  constexpr UInt64 kLeadingOffset = UInt64{1} << 16;  // Unused with this swizzle.
  constexpr UInt64 kEightRowStride = UInt64{8 * kTileRowBytes / 16} << 32;
  constexpr UInt64 kSwizzle128 = UInt64{1} << 62;
  return ((address & 0x3ffff) >> 4) | kLeadingOffset | kEightRowStride | kSwizzle128;
}

/// For a wgmma that sums down a tile's rows. Its other axis goes on in panels that are so far apart.
inline UInt64 panels_descriptor(UInt32 address, int panel_bytes) {
  constexpr UInt64 kLeadingOffsetField = UInt64{0x3fff} << 16;
  return (tile_descriptor(address) & ~kLeadingOffsetField) | (static_cast<UInt64>(panel_bytes / 16) << 16);
}

inline void begin_wgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

inline void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillPending>
void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

/// Stops the compiler from moving uses of registers that wgmma writes to before this point.
template <int kCount>
void hold_registers(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    asm volatile("" : "+f"(registers[i])::"memory");
  }
}

template <int kRegisters>
void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// A queue of tiles from one producer thread to the consumer warps. Each thread keeps its own place in it.
template <int kRows, int kStages>
struct TileQueue {
  static constexpr int kTileBytes = kRows * kTileRowBytes;
  static constexpr int kBytes = kStages * kTileBytes;
  static constexpr int kBarrierBytes = kStages * 2 * 8;

  UInt32 tiles;
  UInt32 barriers;
  int stage = 0;
  int parity = 0;

  UInt32 tile() const { return tiles + stage * kTileBytes; }
  Barrier filled() const { return {barriers + stage * 16}; }
  Barrier emptied() const { return {barriers + stage * 16 + 8}; }

  void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }

  void skip(int count) {
    parity ^= natural_div(stage + count, kStages) & 1;
    stage = natural_mod(stage + count, kStages);
  }

  /// Called by a whole warp.
  void initialize(int consumer_warps, int producers = 1) const {
    const TileQueue own{tiles, barriers, static_cast<int>(threadIdx.x % kWarpSize)};
    if (own.stage < kStages) {
      own.filled().initialize(producers);
      own.emptied().initialize(consumer_warps);
      publish_barriers();
    }
  }

  /// Waits for the stage to be free, and has it expect so many bytes.
  void claim(int bytes = kTileBytes) const {
    emptied().wait(parity ^ 1);
    filled().arrive_and_expect(bytes);
  }

  void push(const TensorMap& map, int x, int y, int z) {
    claim();
    copy_box(tile(), map, x, y, z, filled());
    advance();
  }
};
