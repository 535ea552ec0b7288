// Hands out the tiles of a grouped matmul. Their costs differ, so with equal shares some blocks would finish
// late, and those that have an operand in common would drift too far apart to share it in L2. So a cluster
// claims its next tile from a counter, shortly before it needs it. No result depends on who gets which.
//
// One producer thread of the cluster claims, and tells all the readers of tiles, itself included, how far on
// the next one is. The counter starts at zero, and the last claim puts it back. Without Config::kClaimsTiles,
// there is no counter and the shares are equal.
#pragma once

#include "cuda/kernels/grouped_tiles.cuh"
#include "cuda/kernels/matmul_sm90.cuh"

template <class Config>
class TileSchedule {
 public:
  /// `shared` is where 96 bytes of shared memory are.
  TileSchedule(const GroupedTiles<Config>& tiles, UInt32* counter, UInt32 shared)
      : tiles_(tiles), counter_(counter), shared_(shared) {}

  /// Called by a whole warp.
  void initialize() const {
    constexpr int kProducers = 2;
    if constexpr (Config::kClaimsTiles) {
      Queue{0, shared_}.initialize(kClusterBlocks * (Config::kWarpgroups * kWarpsInGroup + kProducers));
    }
  }

  GroupedTile tile() const { return tiles_.tile(); }

  /// Moves to the next tile, if there is one.
  template <bool kIsWholeWarp = true>
  __forceinline__ bool advance() {
    const bool is_claimed = Config::kClaimsTiles && taken_ > 0;
    const int distance = is_claimed ? receive<kIsWholeWarp>(place(taken_ - 1)) : Tiles::clusters();
    ++taken_;
    return tiles_.template advance<kIsWholeWarp>(distance);
  }

  // The rest is for the thread that claims, which calls the first two once for each tile.

  bool claims() const { return Config::kClaimsTiles && Tiles::rank() == 0; }

  /// The answer takes about a microsecond, and nothing waits for it before `announce`.
  void claim() { claimed_ = static_cast<int>(atomicAdd(counter_, 1U)); }

  __forceinline__ void announce() {
    const Queue queue = place(taken_ - 1);
    const int next = Tiles::clusters() + claimed_;
    queue.emptied().wait(queue.parity ^ 1);
#pragma unroll
    for (int rank = 0; rank < kClusterBlocks; ++rank) {
      send(queue, rank, next - current_);
    }
    current_ = next;
  }

  /// Called once `advance` has found no more.
  __forceinline__ void close() const {
    // There is a claim for each tile, and each cluster ends on a number beyond them.
    if (tiles_.beyond_last() == Tiles::clusters() - 1) {
      *counter_ = 0;
    }
    outlive_sharers<OperandConfig<kStages, false, true, kClusterBlocks>>(place(taken_ - 1));
  }

 private:
  using Tiles = GroupedTiles<Config>;
  static constexpr int kClusterBlocks = Tiles::kClusterBlocks;
  static constexpr int kStages = 4;
  using Queue = TileQueue<0, kStages>;

  Queue place(int message) const {
    return {0, shared_, natural_mod(message, kStages), natural_div(message, kStages) % 2};
  }

  static UInt32 slot_of(const Queue& queue) {
    return queue.barriers + Queue::kBarrierBytes + queue.stage * sizeof(int);
  }

  static void send(const Queue& queue, int rank, int distance) {
    if constexpr (kClusterBlocks == 1) {
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(slot_of(queue)), "r"(distance) : "memory");
      queue.filled().arrive();
    } else {
      asm volatile(
          "{\n"
          ".reg .b32 slot, filled;\n"
          "mapa.shared::cluster.u32 slot, %0, %2;\n"
          "mapa.shared::cluster.u32 filled, %1, %2;\n"
          "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [filled], 4;\n"
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [slot], %3, [filled];\n"
          "}" ::"r"(slot_of(queue)),
          "r"(queue.filled().address), "r"(rank), "r"(distance)
          : "memory");
    }
  }

  template <bool kIsWholeWarp>
  static __forceinline__ int receive(const Queue& queue) {
    queue.filled().wait(queue.parity);
    int distance = 0;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(distance) : "r"(slot_of(queue)) : "memory");
    if constexpr (kIsWholeWarp) {
      distance = __shfl_sync(kWholeWarp, distance, 0);
    }
    // Testing the distance, which is always positive, holds the arrival back until the load is done.
    if (distance > 0 && (!kIsWholeWarp || threadIdx.x % kWarpSize == 0)) {
      if constexpr (kClusterBlocks == 1) {
        queue.emptied().arrive();
      } else {
        queue.emptied().arrive_in_block(0);
      }
    }
    return distance;
  }

  Tiles tiles_;
  UInt32* counter_;
  UInt32 shared_;
  int taken_ = 0;
  int current_ = Tiles::cluster();  ///< The tile's number among all.
  int claimed_ = 0;
};
