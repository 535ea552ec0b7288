#include "cuda/compiler/matmul_epilogue.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/kernel_text.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kBatch = 0;
constexpr int kRow = 1;

bool differs_between_rows(const Instruction& instruction) {
  return instruction.variables[kBatch] || instruction.variables[kRow];
}

int length_of(ir::ScalarOp op) {
  // CUDA inlines these with their long paths for awkward arguments.
  using enum ir::ScalarOp;
  constexpr std::array kLongOps{Sin, Cos, Tan, Pow, Lgamma, Fmod};
  constexpr int kLongOpInstructions = 150;
  return std::ranges::count(kLongOps, op) > 0 ? kLongOpInstructions : ir::facts_of(op).cost;
}

constexpr std::string_view kEpilogue =
    R"({alias}const auto epilogue = [=](Index batch, Index row, Index chunk) {{
{loads}return [=](const auto& sums, bool is_own) {{
{store}}};
}};
)";

}  // namespace

std::vector<std::string> epilogue_variables() {
  return {"batch", "row", "chunk", "lane"};
}

Body lower_epilogue(const Group& group, const Schedule& schedule, int lanes) {
  const MatmulShape shape = shape_of(group.anchor, group.pairs_columns);
  const Shape at{Expr::variable(kBatch, shape.batch), Expr::variable(kRow, shape.m),
                 lane_column(shape.n, lanes)};
  const std::optional<Shape> coordinates = ir::invert_position(
      group.anchor_position, group.value.shape(), flatten(at, Shape{shape.batch, shape.m, shape.n}));
  if (!coordinates) {
    internal_error("an epilogue does not map one-to-one onto its matmul");
  }
  return lower_group(group, schedule, {*coordinates});
}

EpilogueCost cost_of_epilogue(const Body& body) {
  EpilogueCost cost{.stored_bytes = 0};
  for (const Instruction& instruction : body.instructions) {
    if (instruction.kind == Kind::Store) {
      cost.stored_bytes += size_of(instruction.dtype);
    } else if (instruction.kind == Kind::Compute) {
      cost.instructions += length_of(instruction.op);
    } else if (instruction.kind == Kind::Load && instruction.variables[kChunk]) {
      (differs_between_rows(instruction) ? cost.row_bytes : cost.column_bytes) += size_of(instruction.dtype);
    }
  }
  return cost;
}

EpilogueCost cost_of_epilogue(const Group& group, const Schedule& schedule) {
  return cost_of_epilogue(lower_epilogue(group, schedule, 1));
}

bool may_approximate(const Body& body) {
  using enum ir::ScalarOp;
  constexpr std::array kShortOps{Exp, Erf, NormalCdf, Tanh, Div};  // Those of matmul_math.cuh.
  std::vector<bool> is_inexact;
  for (const Instruction& instruction : body.instructions) {
    const bool reads_inexact =
        std::ranges::any_of(instruction.operands, [&](int id) { return is_inexact[id]; });
    const bool computes = instruction.kind == Kind::Compute;
    const bool needs_precision =
        computes ? ir::facts_of(instruction.op).discontinuous || !is_float(instruction.dtype)
                 : instruction.kind == Kind::Store && !is_half(instruction.dtype);
    if (instruction.dtype == DType::Float64 || is_complex(instruction.dtype) ||
        (reads_inexact && needs_precision)) {
      return false;
    }
    const bool is_shortened =
        is_float(instruction.dtype) && std::ranges::count(kShortOps, instruction.op) > 0;
    is_inexact.push_back(computes && (reads_inexact || is_shortened));
  }
  return enabled("approximations");
}

std::string epilogue_lambda(std::string_view loads, std::string_view stores, std::string_view math) {
  return fmt::format(kEpilogue,
                     fmt::arg("alias", math.empty() ? "" : fmt::format("namespace op = {};\n", math)),
                     fmt::arg("loads", loads), fmt::arg("store", stores));
}

std::string print_epilogue(BodyPrinter& printer, int lanes) {
  const Body& body = printer.body();
  ChunkPrinter chunk(printer, lanes);
  const std::string loads = chunk.outside_lanes(body.result);
  return epilogue_lambda(loads, chunk.store("is_own"), may_approximate(body) ? "approximate" : "");
}

std::string print_sizes(const Group& group, BodyPrinter& printer) {
  const MatmulShape shape = shape_of(group.anchor, group.pairs_columns);
  Shape sizes{shape.batch, shape.m, shape.n, shape.k};
  if (group.anchor.as<ir::Convolution>() != nullptr) {
    sizes.insert(sizes.end(), {group.anchor.size(1), group.anchor.size(2)});
  }
  std::string text;
  for (const Expr& size : sizes) {
    text += fmt::format("{}int({})", text.empty() ? "" : ", ", printer.index(size));
  }
  return "{" + text + "}";
}

}  // namespace castiron::cuda
