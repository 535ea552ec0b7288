#include "cuda/compiler/grouped_problem.h"

#include "codegen/body_printer.h"
#include "cuda/compiler/matmul_config.h"
#include "ir/grouped_matmul.h"
#include "plan/grouped_epilogues.h"

namespace castiron::cuda {

GroupedProblem problem_of(const Group& group, const Schedule& schedule) {
  const ir::Value& product = group.anchor;
  const DType dtype = product.input(0).dtype();
  MatmulShape shape = shape_of(product, /*pairs_columns=*/group.paired_run >= kChunkColumns);
  shape.k = shape.k * (dtype == DType::UInt8 ? 2 : 1);
  return {.shape = shape,
          .groups = product.input(2).size(0),
          .cuts_rows = product.as<ir::GroupedMatmul>()->axis == ir::GroupedMatmul::Axis::Rows,
          .paired_run = group.paired_run,
          .a = schedule.view_of(product.input(0)),
          .b = schedule.view_of(product.input(1)),
          .element = ir::has_scaled_operands(product) ? DType::BFloat16 : dtype};
}

std::string grouped_config(const GroupedProblem& problem, const MatmulTiling& tiling,
                           std::string_view more_members) {
  const auto operand = [](int stages, int sharers, bool is_transposed) {
    return fmt::format("OperandConfig<{}, false, true, {}, false, {}>", stages, sharers, is_transposed);
  };
  const MatmulShape& shape = problem.shape;
  return fmt::format("struct Config {{\nusing Element = {};\nusing A = {};\nusing B = {};\n",
                     storage_type(problem.element),
                     operand(tiling.a_stages, problem.blocks_sharing_a(tiling), problem.transposes_a()),
                     operand(tiling.b_stages, problem.blocks_sharing_b(tiling), problem.transposes_b())) +
         tiling_constants(tiling) + constant_line("kDepthBytes", kTileRowBytes) +
         constant_line("kParts", shape.parts) + constant_line("kPairedRun", problem.paired_run) +
         constant_line("kCutsRows", problem.cuts_rows) + constant_line("kWholeRows", true) +
         constant_line("kWholeColumns", true) +
         constant_line("kFillsRows", !problem.cuts_rows && provably_divisible(shape.m, tiling.rows())) +
         constant_line("kFillsColumns", provably_divisible(shape.n * shape.parts, tiling.columns)) +
         fmt::format("{}}};\n", more_members);
}

}  // namespace castiron::cuda
