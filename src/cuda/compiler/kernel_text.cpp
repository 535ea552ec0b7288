#include "cuda/compiler/kernel_text.h"

#include <algorithm>

#include "base/error.h"
#include "base/switches.h"

namespace castiron::cuda {

using Kind = Instruction::Kind;

int lanes_for(const Expr& columns, int most) {
  int lanes = enabled("vectors") ? most : 1;
  while (!provably_divisible(columns, lanes)) {
    lanes /= 2;
  }
  return lanes;
}

Expr lane_column(const Expr& columns, int lanes) {
  return Expr::variable(kChunk, floor_div(columns, lanes)) * lanes + Expr::variable(kLane, lanes);
}

std::optional<Expr> ChunkPrinter::vector_start(const Instruction& access) const {
  if (coefficient_of(access.index, kLane) != 1) {
    return std::nullopt;
  }
  const Expr start = access.index - Expr::variable(kLane, lanes_);
  const int aligned_elements = std::min(lanes_, kTensorAlignment / size_of(access.dtype));
  return provably_divisible(start, aligned_elements) ? std::optional(start) : std::nullopt;
}

bool ChunkPrinter::is_shared_by_lanes(const Instruction& instruction) const {
  return !instruction.variables[kLane] && (runs_ == 1 || !instruction.variables[kRun]);
}

std::string ChunkPrinter::over_runs(const std::string& statements) const {
  if (runs_ == 1) {
    return statements;
  }
  return fmt::format("#pragma unroll\nfor (int step = 0; step < {}; ++step) {{\n{}}}\n", runs_, statements);
}

std::string ChunkPrinter::outside_lanes(int result, const std::function<bool(const Instruction&)>& allowed) {
  std::string text;
  for (const int id : printer_->needed_for(result, scope_)) {
    const Instruction& instruction = printer_->at(id);
    const bool is_ready = std::ranges::all_of(instruction.operands, [&](int operand) {
      return scope_.contains(operand) && !by_lane_.contains(operand);
    });
    if (!is_ready || vectors_.contains(id) || instruction.kind == Kind::Reduce ||
        instruction.kind == Kind::Store || !allowed(instruction)) {
      continue;
    }
    if (is_shared_by_lanes(instruction)) {
      text += printer_->statement(id);
      scope_.insert(id);
    } else if (const std::optional<Expr> start = vector_start(instruction);
               start && instruction.kind == Kind::Load) {
      const std::string type = fmt::format("Vector<{}, {}>", storage_type(instruction.dtype), lanes_);
      const std::string function =
          load_function_.empty() ? type + "::load" : fmt::format("{}<{}>", load_function_, type);
      const std::string load = fmt::format("{}(b{} + ({}))", function, instruction.buffer,
                                           printer_->position(instruction.buffer, *start));
      text += runs_ == 1 ? fmt::format("const auto v{} = {};\n", id, load)
                         : fmt::format("{} v{}[{}];\n", type, id, runs_) +
                               over_runs(fmt::format("v{}[step] = {};\n", id, load));
      vectors_.insert(id);
    }
  }
  return text;
}

std::string ChunkPrinter::outside_lanes(int result) {
  return outside_lanes(result, [](const Instruction&) { return true; });
}

void ChunkPrinter::mark_printed_by_lane(int id) {
  scope_.insert(id);
  by_lane_.insert(id);
}

std::string ChunkPrinter::over_lanes(int result, std::string_view use) const {
  return over_runs(over_lanes_of_run(result, use));
}

std::string ChunkPrinter::over_lanes_of_run(int result, std::string_view use) const {
  const std::string_view run = runs_ == 1 ? "" : "[step]";
  std::string text;
  for (const int id : by_lane_) {
    text += printer_->definition(id, fmt::format("v{}.elements[lane]", id));
  }
  for (const int id : printer_->needed_for(result, scope_)) {
    text += vectors_.contains(id)
                ? printer_->definition(id, fmt::format("widen(v{}{}.elements[lane])", id, run))
                : printer_->statement(id);
  }
  return fmt::format("#pragma unroll\nfor (int lane = 0; lane < {}; ++lane) {{\n{}{}}}\n", lanes_, text, use);
}

std::string ChunkPrinter::store(std::string_view condition) const {
  return store(printer_->body().result, condition);
}

std::string ChunkPrinter::store(int id, std::string_view condition) const {
  return over_runs(store_run(id, condition));
}

std::string ChunkPrinter::store_run(int id, std::string_view condition) const {
  const Instruction& store = printer_->at(id);
  const int value = store.operands[0];
  const std::optional<Expr> start = vector_start(store);
  if (store.operands.size() > 1 && (!start || !scope_.contains(store.operands[1]))) {
    return over_lanes_of_run(id, "");  // A scatter, whose loop covers nothing but its own elements.
  }
  if (!start) {
    return over_lanes_of_run(value, fmt::format("if ({}) {{\n{}}}\n", condition, printer_->statement(id)));
  }
  const std::string_view type = storage_type(store.dtype);
  return fmt::format("Vector<{}, {}> v{};\n", type, lanes_, id) +
         over_lanes_of_run(value, fmt::format("v{}.elements[lane] = narrow<{}>(t{});\n", id, type, value)) +
         fmt::format("if ({}{}) {{\nv{}.store(b{} + ({}));\n}}\n", condition,
                     store.operands.size() > 1 ? " && status.is_ok()" : "", id, store.buffer,
                     printer_->position(store.buffer, *start));
}

GeneratedStep assemble(const KernelFrame& frame, const BodyPrinter& printer) {
  // No pointer is __restrict__: that would let loads move above the wait for the previous kernel.
  std::string parameters = frame.parameters;
  int position = 0;
  for (const BodyBuffer& buffer : printer.body().buffers) {
    parameters +=
        fmt::format("{}{}* b{}, ", buffer.written ? "" : "const ", storage_type(buffer.dtype), position++);
  }
  std::string sizes;
  for (const auto& [id, size] : printer.sizes()) {
    parameters += fmt::format("Int64 size{}, ", id);
    sizes += fmt::format("const Index s{0} = size{0};\n", id);
  }
  const bool uses_status = frame.statements.find("status") != std::string::npos;
  parameters += uses_status ? "int* fault_flag, " : "";
  parameters.erase(parameters.rfind(','));

  const std::string cluster =
      frame.cluster_blocks > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", frame.cluster_blocks) : "";

  GeneratedStep result;
  result.source.kernel.kind = frame.kind;
  result.source.kernel.threads = frame.threads;
  result.source.kernel.shared_bytes = frame.shared_bytes;
  result.source.text = fmt::format(
      "#include \"cuda/kernels/{}\"\nusing Index = {};\n{}"
      "extern \"C\" __global__ void {}__launch_bounds__({}, {}) KERNEL({}) {{\n{}Status "
      "status{{{}}};\n{}}}\n",
      frame.header, printer.fits_int32() ? "Int32" : "Int64", frame.definitions, cluster, frame.threads,
      frame.blocks_at_once, parameters, sizes, uses_status ? "fault_flag" : "", frame.statements);
  result.step.arguments = frame.arguments;
  std::ranges::copy(printer.arguments(), std::back_inserter(result.step.arguments));
  if (uses_status) {
    result.step.arguments.emplace_back(kFaultFlag);
  }
  result.step.work_items = frame.blocks;
  return result;
}

}  // namespace castiron::cuda
