// Elementwise kernels give each thread one chunk. In reduction kernels a set of threads shares each row: it
// keeps the row in registers if one chunk each covers it, and otherwise reads it again for each pass.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/switches.h"
#include "codegen/loop_nest.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

constexpr int kRow = 0;
constexpr int kStep = 1;
constexpr int kWarp = 32;
constexpr int kBlockThreads = 128;
constexpr int kMostRowThreads = 512;
constexpr int kMostLanes = 8;
constexpr int64_t kManyRows = 6 * kMultiprocessors;

// What one element of the group loads from memory.
std::vector<Instruction> loads_of(const Group& group, const LoopNest& nest, const Schedule& schedule) {
  const Point point = nest.point(group, Expr::variable(kRow, nest.rows), lane_column(nest.columns, 1));
  std::vector<Instruction> loads = lower_group(group, schedule, point).instructions;
  std::erase_if(loads, [](const Instruction& each) { return each.kind != Instruction::Kind::Load; });
  return loads;
}

int most_lanes(const Group& group, const LoopNest& nest, const std::vector<Instruction>& loads) {
  // The lanes of a scatter wait for their turn together, so they must share a position.
  for (int axis = nest.row_axes + 1; nest.steps && axis < group.value.rank(); ++axis) {
    if (ir::varies_along(group.destination.input(2), axis)) {
      return 1;
    }
  }
  // A warp's loads adjoin only if each is one vector. A reduction has runs to make up for fewer lanes.
  const bool reduces_wide_rows = group.rows && std::ranges::any_of(loads, [](const Instruction& load) {
                                   return load.variables[kChunk] && size_of(load.dtype) > 2;
                                 });
  int lanes = size_of(group.value.dtype()) <= 2 && !reduces_wide_rows ? kMostLanes : kMostLanes / 2;

  // All of a chunk's loads are in flight at once, and each needs registers.
  constexpr int64_t kMostLoadedElements = 128;
  while (lanes > 1 && std::ssize(loads) * lanes > kMostLoadedElements) {
    lanes /= 2;
  }
  return lanes;
}

// A few rows finish soonest on many threads. Many rows do with much in flight for each thread, and with few
// exchanges between warps.
int choose_runs(const LoopNest& nest, int lanes, const std::vector<Instruction>& loads,
                const Schedule& schedule) {
  constexpr int kMostRuns = 4;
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
  int runs = wants_most ? kMostRuns : kMostLanes / lanes;
  while (runs > 1 &&
         (runs * run_bytes > kMostLoadedBytes || !provably_divisible(nest.columns, runs * lanes * kWarp))) {
    --runs;
  }
  return runs;
}

// A group, lowered for threads that each take a chunk.
struct Loop {
  Loop(Body& body, const Group& group, const Schedule& schedule) : nest(choose_loop_nest(group, schedule)) {
    const std::vector<Instruction> loads = loads_of(group, nest, schedule);
    lanes = lanes_for(nest.columns, most_lanes(group, nest, loads));
    runs = group.rows ? choose_runs(nest, lanes, loads, schedule) : 1;
    chunks = floor_div(nest.columns, lanes * runs);

    const Expr run_columns = runs == 1 ? nest.columns : chunks * lanes;
    const Expr column = Expr::variable(kRun, runs) * run_columns + lane_column(run_columns, lanes);
    const Point point = nest.point(group, Expr::variable(kRow, nest.rows), column,
                                   Expr::variable(kStep, nest.steps.value_or(1)));
    stores = lower_group_into(body, group, schedule, point);
  }

  LoopNest nest;
  int lanes = 1;
  int runs = 1;
  Expr chunks;  ///< In a row.
  std::vector<int> stores;
};

// Weights are far away, in DRAM, and do not have to wait for the previous kernel.
std::string weights_then_wait(ChunkPrinter& chunk, const Body& body, bool knows_chunk) {
  const auto is_early = [&](const Instruction& instruction) {
    return (knows_chunk || !instruction.variables[kChunk]) &&
           (instruction.kind != Instruction::Kind::Load ||
            body.buffers[instruction.buffer].buffer.space == Space::Weight);
  };
  return chunk.outside_lanes(body.result, is_early) + "wait_for_previous_kernel();\n";
}

// All loads come before any store, which the compiler could not move them past.
std::string load_and_store(ChunkPrinter chunk, const Loop& loop, std::string_view condition) {
  std::string text;
  for (const int store : loop.stores) {
    text += chunk.outside_lanes(store);
  }
  for (const int store : loop.stores) {
    text += chunk.store(store, condition);
  }
  return text;
}

constexpr std::string_view kScatter = R"(const Index steps = {steps};
const Index row = natural_div(line, steps);
wait_for_previous_kernel();
scatter_step<{combines}>(natural_mod(line, steps), steps, [&](Index step) {{
{find_position}return t{position};
}}, [&](Index step) {{
{send}}});
)";

std::string elementwise_statements(BodyPrinter& printer, const Loop& loop, const Group& group) {
  ChunkPrinter chunk(printer, loop.lanes);
  if (!loop.nest.steps) {
    const std::string early = weights_then_wait(chunk, printer.body(), /*knows_chunk=*/true);
    return "const Index row = line;\n" + early + load_and_store(chunk, loop, "true");
  }
  const int position = printer.at(loop.stores.back()).operands.at(1);
  return fmt::format(kScatter, fmt::arg("steps", printer.index(*loop.nest.steps)),
                     fmt::arg("combines", group.destination.as<ir::Scatter>()->combine.has_value()),
                     fmt::arg("find_position", printer.statements(position, {})),
                     fmt::arg("position", position), fmt::arg("send", load_and_store(chunk, loop, "true")));
}

// Each group has a run of blocks to itself.
constexpr std::string_view kElementwise =
    R"(if (const Index thread = (Index(blockIdx.x) - ({start})) * {block} + Index(threadIdx.x); thread >= 0 && thread < {threads}) {{
const Index line = natural_div<Index>(thread, {chunks});
const Index chunk = natural_mod<Index>(thread, {chunks});
{statements}return;
}}
)";

void write_elementwise(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Group& group) {
  const Expr threads = loop.nest.rows * loop.nest.steps.value_or(1) * loop.chunks;
  frame.statements += fmt::format(
      kElementwise, fmt::arg("start", printer.index(frame.blocks)), fmt::arg("block", kBlockThreads),
      fmt::arg("threads", printer.index(threads)), fmt::arg("chunks", printer.index(loop.chunks)),
      fmt::arg("statements", elementwise_statements(printer, loop, group)));
  frame.threads = kBlockThreads;
  frame.blocks = frame.blocks + ceil_div(threads, kBlockThreads);
  printer.note_range(frame.blocks * kBlockThreads);
  if (loop.nest.steps) {
    frame.header = "rows.cuh";
  }
}

class ReductionWriter {
 public:
  ReductionWriter(BodyPrinter& printer, const Loop& loop, const Schedule& schedule)
      : printer_(printer),
        loop_(loop),
        row_(printer, loop.lanes, loop.runs),
        rows_(loop.nest.rows),
        typical_rows_(evaluate(rows_, schedule.typical_sizes)),
        chunks_(loop.chunks) {
    const int64_t most_chunks = range_of(chunks_).upper;
    const int64_t typical_chunks = std::max<int64_t>(evaluate(chunks_, schedule.typical_sizes), 1);
    is_resident_ =
        provably_less(0, chunks_) && most_chunks <= kMostRowThreads && most_chunks <= 2 * typical_chunks;
    const auto wanted = static_cast<unsigned>(
        is_resident_ ? most_chunks : std::min<int64_t>(typical_chunks, kMostRowThreads));
    row_threads_ =
        static_cast<int>(wanted <= kWarp ? std::bit_ceil(wanted) : (wanted + kWarp - 1) / kWarp * kWarp);
  }

  void write(KernelFrame& frame) {
    const int block_rows = choose_block_rows();
    frame.threads = block_rows * row_threads_;
    frame.blocks = ceil_div(rows_, block_rows);

    // Threads beyond the end repeat the last row or chunk, because all must take part in the exchanges.
    std::string& text = frame.statements;
    text += fmt::format(
        "const Index own_row = Index(blockIdx.x) * {0} + Index(threadIdx.x / {1});\n"
        "const Index own_chunk = threadIdx.x % {1};\n"
        "const Index row = op::minimum<Index>(own_row, {2});\n"
        "const Index chunks = {3};\n",
        block_rows, row_threads_, printer_.index(rows_ - 1), printer_.index(chunks_));
    if (is_resident_) {
      text += "const Index chunk = op::minimum<Index>(own_chunk, chunks - 1);\n";
    }
    text += weights_then_wait(row_, printer_.body(), is_resident_);
    for (const int id : printer_.reductions()) {
      text += row_values();
      text += reduction(id);
    }
    text += row_values();
    text += store();
  }

 private:
  // One block for each multiprocessor can wait beside the matmul before it, where several would not fit.
  int choose_block_rows() const {
    const int64_t share = (typical_rows_ + kMultiprocessors - 1) / kMultiprocessors;
    if (typical_rows_ >= kManyRows && row_threads_ >= kWarp && share * row_threads_ <= kMostRowThreads) {
      return static_cast<int>(share);
    }
    return row_threads_ <= kWarp ? kBlockThreads / row_threads_ : 1;
  }

  std::string row_values() {
    return row_.outside_lanes(printer_.body().result, [&](const Instruction& instruction) {
      return is_resident_ || !instruction.variables[kChunk];
    });
  }

  std::string over_chunks(std::string_view statements) const {
    const std::string head =
        is_resident_
            ? "if (own_chunk < chunks)"
            : fmt::format("for (Index chunk = own_chunk; chunk < chunks; chunk += {})", row_threads_);
    return fmt::format("{} {{\n{}}}\n", head, statements);
  }

  std::string reduction(int id) {
    const Instruction& reduce = printer_.at(id);
    const int operand = reduce.operands[0];
    const std::string_view combine = ir::name_of(reduce.reduction);
    // Over many chunks, a float32 running sum would lose more than PyTorch's tree does.
    const bool sums_many = !is_resident_ && reduce.reduction == ir::ReduceOp::Sum && is_float(reduce.dtype);
    const auto identity = [&](DType dtype) {
      return literal(ir::identity_of(reduce.reduction, dtype), dtype);
    };

    ChunkPrinter chunk = row_;
    std::string pass = chunk.outside_lanes(operand);
    pass += fmt::format("auto part = {};\n", identity(reduce.dtype));
    pass += chunk.over_lanes(operand, fmt::format("part = op::{}(part, t{});\n", combine, operand));
    pass += fmt::format("total{0} = op::{1}<decltype(total{0})>(total{0}, part);\n", id, combine);

    row_.mark_printed(id);
    return fmt::format("auto total{} = {};\n", id, identity(sums_many ? DType::Float64 : reduce.dtype)) +
           over_chunks(pass) +
           printer_.definition(
               id, fmt::format("reduce_threads<{}>(total{}, [](auto a, auto b) {{ return op::{}(a, b); }})",
                               row_threads_, id, combine));
  }

  std::string store() {
    const int id = printer_.body().result;
    if (!printer_.at(id).variables[kChunk] && !printer_.at(id).variables[kLane]) {
      return fmt::format("if (own_row == row && own_chunk == 0) {{\n{}}}\n", printer_.statement(id));
    }
    return over_chunks(load_and_store(row_, loop_, "own_row == row"));
  }

  BodyPrinter& printer_;
  const Loop& loop_;
  ChunkPrinter row_;
  Expr rows_;
  int64_t typical_rows_;
  Expr chunks_;
  bool is_resident_ = false;
  int row_threads_ = 0;
};

}  // namespace

GeneratedStep generate_loop(const Group& group, const Schedule& schedule) {
  Body body;
  BodyPrinter printer(body, {"row", "step", "chunk", "lane"});
  KernelFrame frame;
  frame.kind = kind_of_loop(group);
  frame.header = "prelude.cuh";
  for (const Group* member : group.members()) {
    const Loop loop(body, *member, schedule);
    if (member->rows) {
      ReductionWriter(printer, loop, schedule).write(frame);
      if (evaluate(frame.blocks, schedule.typical_sizes) <= 2 * kMultiprocessors && enabled("early-start")) {
        frame.statements.insert(0, "let_next_kernel_start();\n");
      }
    } else {
      write_elementwise(frame, printer, loop, *member);
    }
  }
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
