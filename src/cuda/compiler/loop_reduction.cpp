#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/loop.h"

namespace castiron::cuda {
namespace {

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
    const int64_t share = ceil_div(typical_rows_, kMultiprocessors).offset();
    if (typical_rows_ >= kManyRows && row_threads_ >= kWarp && share * row_threads_ <= kMostRowThreads) {
      return static_cast<int>(share);
    }
    return row_threads_ <= kWarp || typical_rows_ >= kManyRows ? std::max(kBlockThreads / row_threads_, 1)
                                                               : 1;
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

void write_reduction(KernelFrame& frame, BodyPrinter& printer, const Loop& loop, const Schedule& schedule) {
  ReductionWriter(printer, loop, schedule).write(frame);
  if (evaluate(frame.blocks, schedule.typical_sizes) <= 2 * kMultiprocessors && enabled("early-start")) {
    frame.statements.insert(0, "let_next_kernel_start();\n");
  }
}

}  // namespace castiron::cuda
