#include "cuda/compiler/loop.h"

#include <algorithm>

#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

// A loop too small to fill the GPU takes as long as one of its threads does.
int lanes_for_latency(const Group& group, const LoopNest& nest, const Schedule& schedule) {
  constexpr int kShortThread = 128;
  constexpr int64_t kFewThreads = 2 * kBlockThreads * kMultiprocessors;
  int instructions = 0;
  for (const Instruction& each : one_element(group, nest, schedule)) {
    instructions += each.kind == Instruction::Kind::Compute ? ir::facts_of(each.op).cost : 0;
  }
  int lanes = kMostLanes;
  while (lanes > 1 && lanes * instructions > kShortThread &&
         provably_less(element_count(group.value.shape()), lanes * kFewThreads)) {
    lanes /= 2;
  }
  return lanes;
}

int most_lanes(const Group& group, const LoopNest& nest, const std::vector<Instruction>& loads,
               const Schedule& schedule) {
  // The lanes of a scatter wait for their turn together, so they must share a position.
  for (int axis = nest.row_axes + 1; nest.steps && axis < group.value.rank(); ++axis) {
    if (ir::varies_along(group.destination.input(2), axis)) {
      return 1;
    }
  }
  // A warp's loads adjoin only if each is one vector. A reduction has runs to make up for fewer lanes.
  const bool reduces_wide_rows = group.rows && std::ranges::any_of(loads, [](const Instruction& load) {
                                   return varies_along_row(load) && size_of(load.dtype) > 2;
                                 });
  int lanes = size_of(group.value.dtype()) <= 2 && !reduces_wide_rows ? kMostLanes : kMostLanes / 2;

  // All of a chunk's loads are in flight at once, and each needs registers.
  constexpr int64_t kMostLoadedElements = 128;
  while (lanes > 1 && std::ssize(loads) * lanes > kMostLoadedElements) {
    lanes /= 2;
  }
  return group.rows ? lanes : std::min(lanes, lanes_for_latency(group, nest, schedule));
}

// A few rows finish soonest on many threads. Many rows do with much in flight for each thread, and with few
// exchanges between warps.
int choose_runs(const LoopNest& nest, int lanes, const std::vector<Instruction>& loads,
                const Schedule& schedule) {
  constexpr int kMostRuns = 5;
  constexpr int kFewestThreads = 4;
  constexpr int kMostLoadedBytes = 256;
  if (lanes < kMostLanes / 2 || !nest.columns.constant()) {
    return 1;
  }
  int run_bytes = 0;
  for (const Instruction& load : loads) {
    run_bytes += lanes * size_of(load.dtype);
  }
  const bool wants_most = evaluate(nest.rows, schedule.typical_sizes) >= kManyRows ||
                          nest.columns.offset() > int64_t{kMostRowThreads} * kMostLanes;
  // Rows that are many can also share a warp, if they do so evenly.
  const auto fills_warps = [&](int runs) {
    const int64_t threads = nest.columns.offset() / (int64_t{runs} * lanes);
    const bool shares_warp = wants_most && threads >= kFewestThreads && kWarp % threads == 0;
    return provably_divisible(nest.columns, runs * lanes) && (threads % kWarp == 0 || shares_warp);
  };
  int runs = wants_most ? kMostRuns : kMostLanes / lanes;
  while (runs > 1 && (runs * run_bytes > kMostLoadedBytes || !fills_warps(runs))) {
    --runs;
  }
  return runs;
}

}  // namespace

Loop::Loop(Body& body, const Group& group, const Schedule& schedule)
    : nest(choose_loop_nest(group, schedule)),
      loads(loads_of(group, nest, schedule)),
      lanes(lanes_for(nest.columns, most_lanes(group, nest, loads, schedule))),
      runs(group.rows ? choose_runs(nest, lanes, loads, schedule) : 1),
      chunks(floor_div(nest.columns, lanes * runs)) {
  const Expr run_columns = runs == 1 ? nest.columns : chunks * lanes;
  const Expr column = Expr::variable(kRun, runs) * run_columns + lane_column(run_columns, lanes);
  const Point point = nest.point(group, Expr::variable(kRow, nest.rows), column,
                                 Expr::variable(kStep, nest.steps.value_or(1)));
  stores = lower_group_into(body, group, schedule, point);
}

std::string weights_then_wait(ChunkPrinter& chunk, const Body& body, bool knows_chunk) {
  const auto is_early = [&](const Instruction& instruction) {
    return (knows_chunk || !instruction.variables[kChunk]) &&
           (instruction.kind != Instruction::Kind::Load ||
            body.buffers[instruction.buffer].buffer.space == Space::Weight);
  };
  return chunk.outside_lanes(body.result, is_early) + "wait_for_previous_kernel();\n";
}

std::string loads_for_stores(ChunkPrinter& chunk, const Loop& loop) {
  std::string text;
  for (const int store : loop.stores) {
    text += chunk.outside_lanes(store);
  }
  return text;
}

std::string all_stores(const ChunkPrinter& chunk, const Loop& loop, std::string_view condition) {
  std::string text;
  for (const int store : loop.stores) {
    text += chunk.store(store, condition);
  }
  return text;
}

std::string load_and_store(ChunkPrinter chunk, const Loop& loop, std::string_view condition) {
  const std::string loads = loads_for_stores(chunk, loop);
  return loads + all_stores(chunk, loop, condition);
}

GeneratedStep generate_loop(const Group& group, const Schedule& schedule) {
  if (reduces_columns(group, schedule)) {
    return generate_column_reduction(group, schedule);
  }
  Body body;
  BodyPrinter printer(body, {"row", "step", "chunk", "lane"});
  KernelFrame frame;
  frame.kind = kind_of_loop(group);
  frame.header = "prelude.cuh";
  for (const Group* member : group.members()) {
    const Loop loop(body, *member, schedule);
    if (member->rows) {
      write_reduction(frame, printer, loop, schedule);
    } else {
      write_elementwise(frame, printer, loop, *member, schedule, group.siblings.empty());
    }
  }
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
