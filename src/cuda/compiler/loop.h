// Loops, reductions and scatters: what their generators share, and each of them.
#pragma once

#include <string>
#include <vector>

#include "codegen/loop_accesses.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

// The body's variables, besides kChunk and kLane.
constexpr int kRow = 0;
constexpr int kStep = 1;

constexpr int kWarp = 32;
constexpr int kBlockThreads = 128;
constexpr int kMostRowThreads = 512;
constexpr int kMostLanes = 8;
constexpr int64_t kManyRows = 6 * kMultiprocessors;

/// A group, lowered for threads that each take a chunk of a row.
struct Loop {
  Loop(Body& body, const Group& group, const Schedule& schedule);

  LoopNest nest;
  std::vector<Instruction> loads;
  int lanes = 1;
  int runs = 1;
  Expr chunks;  ///< In a row.
  std::vector<int> stores;
};

/// Weights are far away, in DRAM, and do not have to wait for the previous kernel.
std::string weights_then_wait(ChunkPrinter& chunk, const Body& body, bool knows_chunk);

std::string loads_for_stores(ChunkPrinter& chunk, const Loop& loop);
std::string all_stores(const ChunkPrinter& chunk, const Loop& loop, std::string_view condition);
/// All loads come before any store, which the compiler could not move them past.
std::string load_and_store(ChunkPrinter chunk, const Loop& loop, std::string_view condition);

/// Each thread takes one chunk, or a few. The group gets the next run of the kernel's blocks.
void write_elementwise(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Group& group,
                       const Schedule& schedule, bool is_alone);

/// A set of threads shares each row. It keeps the row in registers if one chunk each covers it, and otherwise
/// reads it again for each pass.
void write_reduction(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Schedule& schedule);

/// For a group that `reduces_columns`. Each thread's lanes are neighbouring rows.
GeneratedStep generate_column_reduction(const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
