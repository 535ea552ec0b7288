#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/compiler/loop.h"

namespace castiron::cuda {
namespace {

constexpr int64_t kStepsAtOnce = 4;  // As columns.cuh has it.

/// The threads of a block: so many neighbouring chunks of rows, each shared by so many.
struct Block {
  int64_t across = kWarp;
  int64_t down = 1;
};

// As wide as still gives each multiprocessor a block, but no narrower than DRAM likes.
Block choose_block(int64_t chunks, int chunk_bytes, int64_t length) {
  constexpr int kFewestBytes = 64;
  Block block;
  while (block.across > 1 && (block.across >= 2 * chunks || (chunks < block.across * kMultiprocessors &&
                                                             block.across * chunk_bytes > kFewestBytes))) {
    block.across /= 2;
  }
  const auto wanted = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length / kStepsAtOnce)));
  block.down = std::min(wanted, kMostRowThreads / block.across);
  block.across = std::max(block.across, kWarp / block.down);
  return block;
}

// A short example must not leave long columns to a few threads.
int64_t length_to_plan_for(const Expr& length, const Schedule& schedule) {
  constexpr int64_t kFairLength = 256;
  return std::max(evaluate(length, schedule.typical_sizes), std::min(range_of(length).upper, kFairLength));
}

// Threads beyond the end repeat the last chunk, because all must take part in the exchanges.
constexpr std::string_view kPlace =
    R"(const Index own_chunk = Index(blockIdx.x) * {across} + Index(threadIdx.x % {across});
const Index chunk = op::minimum<Index>(own_chunk, {last_chunk});
wait_for_previous_kernel();
)";

constexpr std::string_view kReduction =
    R"(const auto v{id} = reduce_columns<{across}, {down}, {total}>(Index({length}), {identity}, [&](Index step) {{
{loads}Lanes<{type}, {lanes}> terms;
{terms}return terms;
}}, [](auto a, auto b) {{ return op::{combine}(a, b); }});
)";

std::string reduction(BodyPrinter& printer, ChunkPrinter chunk, int id, const Block& block, int lanes,
                      const Expr& length) {
  const Instruction& reduce = printer.at(id);
  const int operand = reduce.operands[0];
  // Over many steps, a float32 running sum would lose more than PyTorch's tree does.
  const bool sums_many = reduce.reduction == ir::ReduceOp::Sum && is_float(reduce.dtype) &&
                         !provably_less_equal(length, block.down * kStepsAtOnce * kStepsAtOnce);
  const std::string loads = chunk.outside_lanes(operand);
  return fmt::format(
      kReduction, fmt::arg("id", id), fmt::arg("across", block.across), fmt::arg("down", block.down),
      fmt::arg("total", value_type(sums_many ? DType::Float64 : reduce.dtype)),
      fmt::arg("length", printer.index(length)),
      fmt::arg("identity", literal(ir::identity_of(reduce.reduction, reduce.dtype), reduce.dtype)),
      fmt::arg("loads", loads), fmt::arg("type", value_type(reduce.dtype)), fmt::arg("lanes", lanes),
      fmt::arg("terms", chunk.over_lanes(operand, fmt::format("terms.elements[lane] = t{};\n", operand))),
      fmt::arg("combine", ir::name_of(reduce.reduction)));
}

}  // namespace

GeneratedStep generate_column_reduction(const Group& group, const Schedule& schedule) {
  constexpr int64_t kMostLoadedElements = 32;  // Of a step.
  const LoopNest nest = choose_loop_nest(group, schedule);
  std::vector<Instruction> loads = loads_of(group, nest, schedule);
  std::erase_if(loads, std::not_fn(varies_along_row));
  const int element_bytes =
      size_of(std::ranges::max(loads, {}, [](const Instruction& load) { return size_of(load.dtype); }).dtype);
  int lanes = lanes_for(neighbouring_rows(group), std::min(kTensorAlignment / element_bytes, kMostLanes));
  while (lanes > 1 && std::ssize(loads) * lanes > kMostLoadedElements) {
    lanes /= 2;
  }
  const Expr chunks = floor_div(nest.rows, lanes);
  const Block block = choose_block(evaluate(chunks, schedule.typical_sizes), lanes * element_bytes,
                                   length_to_plan_for(nest.columns, schedule));

  const Point point = nest.point(group, lane_column(nest.rows, lanes), Expr::variable(kStep, nest.columns));
  const Body body = lower_group(group, schedule, point);
  BodyPrinter printer(body, {"row", "step", "chunk", "lane"});
  ChunkPrinter chunk(printer, lanes);
  const auto is_same_at_each_step = [](const Instruction& each) { return !each.variables[kStep]; };

  KernelFrame frame;
  frame.kind = kind_of_loop(group);
  frame.header = "columns.cuh";
  frame.blocks = ceil_div(chunks, block.across);
  frame.threads = static_cast<int>(block.across * block.down);
  frame.statements = fmt::format(kPlace, fmt::arg("across", block.across),
                                 fmt::arg("last_chunk", printer.index(chunks - 1)));
  for (const int id : printer.reductions()) {
    frame.statements += chunk.outside_lanes(body.result, is_same_at_each_step);
    frame.statements += reduction(printer, chunk, id, block, lanes, nest.columns);
    frame.shared_bytes = std::max(frame.shared_bytes, frame.threads * lanes * size_of(printer.at(id).dtype));
    chunk.mark_printed_by_lane(id);
  }
  frame.statements += chunk.outside_lanes(body.result);
  frame.statements += chunk.store(fmt::format("own_chunk == chunk && threadIdx.x < {}", block.across));
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
