// Elementwise kernels give each thread one chunk. In reduction kernels a set of threads shares each row: it
// keeps the row in registers if one chunk each covers it, and otherwise reads it again for each pass.
#include <algorithm>
#include <bit>

#include "base/error.h"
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

int most_lanes(const Group& group, const LoopNest& nest, const Schedule& schedule) {
  constexpr int kMostLanes = 8;
  // The lanes of a scatter wait for their turn together, so they must share a position.
  for (int axis = nest.row_axes + 1; nest.steps && axis < group.value.rank(); ++axis) {
    if (ir::varies_along(group.destination.input(2), axis)) {
      return 1;
    }
  }
  // All of a chunk's loads are in flight at once, and each needs registers.
  constexpr int64_t kMostLoadedElements = 128;
  const Point point = nest.point(group, Expr::variable(kRow, nest.rows), lane_column(nest.columns, 1));
  const int64_t loads = std::ranges::count(lower_group(group, schedule, point).instructions,
                                           Instruction::Kind::Load, &Instruction::kind);
  int lanes = size_of(group.value.dtype()) <= 2 ? kMostLanes : kMostLanes / 2;
  while (lanes > 1 && loads * lanes > kMostLoadedElements) {
    lanes /= 2;
  }
  return lanes;
}

// Weights are far away, in DRAM, and do not have to wait for the previous kernel.
std::string weights_then_wait(ChunkPrinter& chunk, const Body& body, bool knows_chunk) {
  const auto is_early = [&](const Instruction& instruction) {
    return (knows_chunk || !instruction.variables[kChunk]) &&
           (instruction.kind != Instruction::Kind::Load ||
            body.buffers[instruction.buffer].buffer.space == Space::Weight);
  };
  return chunk.outside_lanes(body.result, is_early) + "wait_for_previous_kernel();\n";
}

// Declares the thread's `chunk` and, under the name `row_name`, which of `rows` that is in.
void give_each_thread_a_chunk(KernelFrame& frame, BodyPrinter& printer, std::string_view row_name,
                              const Expr& rows, const Expr& chunks) {
  frame.threads = kBlockThreads;
  frame.blocks = ceil_div(rows * chunks, kBlockThreads);
  frame.statements += fmt::format(
      "const Index thread = Index(blockIdx.x) * {0} + Index(threadIdx.x);\n"
      "if (thread >= {1}) {{\nreturn;\n}}\n"
      "const Index {3} = natural_div<Index>(thread, {2});\n"
      "const Index chunk = natural_mod<Index>(thread, {2});\n",
      kBlockThreads, printer.index(rows * chunks), printer.index(chunks), row_name);
}

void write_elementwise(KernelFrame& frame, BodyPrinter& printer, const LoopNest& nest, int lanes) {
  give_each_thread_a_chunk(frame, printer, "row", nest.rows, floor_div(nest.columns, lanes));
  ChunkPrinter chunk(printer, lanes);
  frame.statements += weights_then_wait(chunk, printer.body(), /*knows_chunk=*/true);
  frame.statements += chunk.outside_lanes(printer.body().result);
  frame.statements += chunk.store("true");
}

constexpr std::string_view kScatter = R"(const Index steps = {steps};
const Index row = natural_div(row_and_step, steps);
wait_for_previous_kernel();
scatter_step<{combines}>(natural_mod(row_and_step, steps), steps, [&](Index step) {{
{find_position}return t{position};
}}, [&](Index step) {{
{loads}{store}}});
)";

// For a scatter whose elements can meet.
void write_scatter(KernelFrame& frame, BodyPrinter& printer, const LoopNest& nest, int lanes, bool combines) {
  const Expr steps = nest.steps.value_or(1);
  give_each_thread_a_chunk(frame, printer, "row_and_step", nest.rows * steps, floor_div(nest.columns, lanes));
  const int store = printer.body().result;
  const int position = printer.at(store).operands.at(1);
  ChunkPrinter chunk(printer, lanes);
  const std::string loads = chunk.outside_lanes(store);
  frame.header = "rows.cuh";
  frame.statements +=
      fmt::format(kScatter, fmt::arg("steps", printer.index(steps)), fmt::arg("combines", combines),
                  fmt::arg("find_position", printer.statements(position, {})), fmt::arg("position", position),
                  fmt::arg("loads", loads), fmt::arg("store", chunk.store("true")));
}

class ReductionWriter {
 public:
  ReductionWriter(BodyPrinter& printer, const LoopNest& nest, int lanes, const Schedule& schedule)
      : printer_(printer), row_(printer, lanes), rows_(nest.rows), chunks_(floor_div(nest.columns, lanes)) {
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
    const int block_rows = row_threads_ <= kWarp ? kBlockThreads / row_threads_ : 1;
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
    ChunkPrinter chunk = row_;
    const std::string loads = chunk.outside_lanes(id);
    return over_chunks(loads + chunk.store("own_row == row"));
  }

  BodyPrinter& printer_;
  ChunkPrinter row_;
  Expr rows_;
  Expr chunks_;
  bool is_resident_ = false;
  int row_threads_ = 0;
};

}  // namespace

GeneratedStep generate_loop(const Group& group, const Schedule& schedule) {
  const LoopNest nest = choose_loop_nest(group, schedule);
  const int lanes = lanes_for(nest.columns, most_lanes(group, nest, schedule));
  const Point point = nest.point(group, Expr::variable(kRow, nest.rows), lane_column(nest.columns, lanes),
                                 Expr::variable(kStep, nest.steps.value_or(1)));
  const Body body = lower_group(group, schedule, point);
  BodyPrinter printer(body, {"row", "step", "chunk", "lane"});

  KernelFrame frame;
  frame.kind = kind_of_loop(group);
  frame.header = "prelude.cuh";
  if (group.rows) {
    ReductionWriter(printer, nest, lanes, schedule).write(frame);
  } else if (nest.steps) {
    write_scatter(frame, printer, nest, lanes, group.destination.as<ir::Scatter>()->combine.has_value());
  } else {
    write_elementwise(frame, printer, nest, lanes);
  }
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
