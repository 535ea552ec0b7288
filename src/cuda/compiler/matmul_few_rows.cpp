#include "cuda/compiler/matmul_few_rows.h"

#include <algorithm>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/matmul_epilogue.h"
#include "cuda/compiler/matmul_prefetch.h"

namespace castiron::cuda {
namespace {

constexpr int kGroupRows = 8;
constexpr int kMostRowGroups = 2;
constexpr int kRowsOfB = 16;
constexpr int kSlotDepth = 32;
constexpr int kLoadsAhead = 4;
constexpr int kMostWarps = 16;
constexpr int kWarpThreads = 32;

// Adds a pointer parameter, and returns the initialiser of a StridedMatrices.
std::string add_operand(KernelFrame& frame, BodyPrinter& printer, std::string_view name, const View& view) {
  frame.parameters += fmt::format("const Config::Element* {}, ", name);
  frame.arguments.emplace_back(view.buffer);
  return fmt::format("{{{} + ({}), {}, {}}}", name, printer.index(view.offset),
                     printer.index(view.strides[0]), printer.index(view.strides[1]));
}

constexpr std::string_view kConfig = R"(struct Config {{
using Element = {element};
static constexpr int kWarps = {warps};
static constexpr int kLoadsAhead = {loads};
static constexpr int kRowGroups = {groups};
static constexpr int kParts = {parts};
static constexpr bool kIsWeight = {is_weight};
}};
)";

}  // namespace

bool has_few_rows(const ir::Value& product, std::span<const int64_t> sizes) {
  return product.as<ir::Matmul>() != nullptr &&
         evaluate(product.size(1), sizes) <= int64_t{kGroupRows} * kMostRowGroups && enabled("few-rows");
}

GeneratedStep generate_few_rows(const Group& group, const Schedule& schedule) {
  const MatmulShape shape = shape_of(group.anchor, group.pairs_columns);
  const MatmulProblem problem = problem_of(shape, schedule.typical_sizes);
  const int row_groups = problem.m > kGroupRows ? kMostRowGroups : 1;
  const int rows = row_groups * kGroupRows;
  const auto warps = static_cast<int>(
      std::clamp<int64_t>(problem.k / kSlotDepth / kLoadsAhead, rows * kRowsOfB / kWarpThreads, kMostWarps));

  const Body body = lower_epilogue(group, schedule, 1);
  BodyPrinter printer(body, epilogue_variables());
  const View view_b = schedule.view_of(group.anchor.input(1));

  KernelFrame frame;
  frame.kind = "matmul";
  frame.header = "matmul_few_rows.cuh";
  frame.definitions = fmt::format(kConfig, fmt::arg("element", storage_type(view_b.dtype)),
                                  fmt::arg("warps", warps), fmt::arg("loads", kLoadsAhead),
                                  fmt::arg("groups", row_groups), fmt::arg("parts", shape.parts),
                                  fmt::arg("is_weight", view_b.buffer.space == Space::Weight));
  const std::string a = add_operand(frame, printer, "a", schedule.view_of(group.anchor.input(0)));
  const std::string b = add_operand(frame, printer, "b", view_b);
  const std::string later_weights = add_later_weights(frame, group, schedule);
  frame.statements = print_epilogue(printer, 1);
  frame.statements +=
      fmt::format("matmul_few_rows<Config>({}, {}, {{int({}), int({}), int({}), int({})}}, {}, epilogue);\n",
                  a, b, printer.index(shape.batch), printer.index(shape.m), printer.index(shape.n),
                  printer.index(shape.k), later_weights);

  frame.blocks = shape.batch * ceil_div(shape.m, rows) * ceil_div(shape.n, kRowsOfB / shape.parts);
  frame.threads = warps * kWarpThreads;
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
