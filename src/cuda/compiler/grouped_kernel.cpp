#include "cuda/compiler/grouped_kernel.h"

#include "base/switches.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/grouped_epilogue.h"
#include "cuda/compiler/grouped_expanding_kernel.h"
#include "cuda/compiler/grouped_tiling.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_config.h"
#include "ir/grouped_matmul.h"
#include "plan/grouped_epilogues.h"

namespace castiron::cuda {
namespace {

// See copy_lines.
TensorMap map_of_panels(View view, bool cuts_rows) {
  const int depth = tile_depth(size_of(view.dtype));
  const Expr pitch =
      view.shape[2] == 1 ? ceil_div(view.shape[1], kChunkColumns) * kChunkColumns : view.strides[2];
  view.shape = {cuts_rows ? view.shape[0] : view.shape[2], cuts_rows ? view.shape[2] : depth, view.shape[1]};
  view.strides = {cuts_rows ? view.strides[0] : pitch, pitch, 1};
  return {view, {1, depth, kPanelWidth}};
}

KernelFrame tuned_frame(const GroupedProblem& problem, const MatmulTiling& tiling, Buffer counter,
                        bool claims_tiles) {
  constexpr int kScheduleBytes = 96;
  const int depth = tile_depth(size_of(problem.a.dtype));
  KernelFrame frame;
  frame.header = "grouped_matmul_sm90.cuh";
  frame.definitions = grouped_config(
      problem, tiling,
      constant_line("kClaimsTiles", claims_tiles) +
          multiply_function(problem.a.dtype, tiling, problem.transposes_a(), problem.transposes_b()));
  frame.parameters =
      "const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, UInt32* counter, ";
  frame.arguments = {problem.transposes_a() ? map_of_panels(problem.a, problem.cuts_rows)
                                            : TensorMap{problem.a, {1, kSlabRows, depth}},
                     problem.transposes_b() ? map_of_panels(problem.b, problem.cuts_rows)
                                            : map_of_columns(problem.b, tiling, problem.shape.parts),
                     counter};
  frame.cluster_blocks = tiling.cluster_blocks;
  frame.blocks_at_once = tiling.blocks_at_once();
  frame.blocks = min(problem.most_tiles_down(tiling) * problem.tiles_across(tiling),
                     kMultiprocessors * frame.blocks_at_once);
  frame.threads = tiling.threads();
  frame.shared_bytes = tiling.shared_bytes() + kScheduleBytes;
  return frame;
}

KernelFrame portable_frame(const GroupedProblem& problem, const MatmulTiling& tiling, BodyPrinter& printer) {
  constexpr int kThreads = 128;
  constexpr int kPaddedLineBytes = 80;
  KernelFrame frame;
  frame.header = "grouped_matmul.cuh";
  frame.definitions = grouped_config(problem, tiling, "");
  const auto add_operand = [&](std::string_view name, const View& view, bool is_transposed) {
    frame.parameters += fmt::format("const Config::Element* {}_buffer, ", name);
    frame.arguments.emplace_back(view.buffer);
    frame.statements += fmt::format("const Matrices<Config::Element> {0}{{{0}_buffer + ({1}), {2}, {3}}};\n",
                                    name, printer.index(view.offset), printer.index(view.strides[0]),
                                    printer.index(view.strides[is_transposed ? 2 : 1]));
  };
  add_operand("a", problem.a, problem.transposes_a());
  add_operand("b", problem.b, problem.transposes_b());
  frame.blocks = problem.most_tiles_down(tiling) * problem.tiles_across(tiling);
  frame.blocks_at_once = 2;
  frame.threads = kThreads;
  frame.shared_bytes = tiling.a_stages * (tiling.rows() + tiling.columns) * kPaddedLineBytes;
  return frame;
}

class GroupedGenerator {
 public:
  GroupedGenerator(const Group& group, const Schedule& schedule, const GroupedProblem& problem)
      : product_(group.anchor),
        schedule_(&schedule),
        problem_(&problem),
        epilogue_(lower_grouped_epilogue(group, schedule, portable_tiling(problem).lanes)) {}

  GeneratedStep portable() const {
    BodyPrinter printer(epilogue_.body, epilogue_variables());
    return complete(portable_frame(*problem_, portable_tiling(*problem_), printer), "a, b", printer,
                    "portable");
  }

  GeneratedStep expanding() const {
    BodyPrinter printer(epilogue_.body, epilogue_variables());
    return complete(expanding_frame(product_, *problem_, *schedule_, printer), "a, b, origins", printer,
                    "expanding");
  }

  GeneratedStep tuned(bool has_short_groups) const {
    const std::optional<MatmulTiling> tiling =
        tuned_tiling(*problem_, epilogue_.body, *schedule_, has_short_groups);
    if (!tiling) {
      return portable();
    }
    // A claim takes as long as a short group's tile.
    const bool claims_tiles = !has_short_groups && enabled("claim-tiles");
    BodyPrinter printer(epilogue_.body, epilogue_variables());
    return complete(tuned_frame(*problem_, *tiling, buffer_of(ir::kTileCounter), claims_tiles),
                    "a, b, counter", printer, tiling->name());
  }

 private:
  Buffer buffer_of(int input) const { return schedule_->buffers.at(product_.input(input).node()); }

  /// Adds the epilogue and the call, whose first arguments are the frame's `operands`.
  GeneratedStep complete(KernelFrame frame, std::string_view operands, BodyPrinter& printer,
                         std::string_view name) const {
    if (debugging("tiles")) {
      fmt::print(stderr, "castiron: grouped {}={}\n", to_string(product_.shape()), name);
    }
    const MatmulShape& shape = problem_->shape;
    frame.kind = "grouped_matmul";
    frame.parameters += "const Int64* ends, ";
    frame.arguments.emplace_back(buffer_of(2));
    frame.statements += print_grouped_epilogue(epilogue_, printer, problem_->element);
    frame.statements +=
        fmt::format("grouped_matmul<Config>({}, ends, {{int({}), int({}), int({}), int({})}}, epilogue);\n",
                    operands, printer.index(problem_->groups), printer.index(shape.m), printer.index(shape.n),
                    printer.index(shape.k));
    return assemble(frame, printer);
  }

  ir::Value product_;
  const Schedule* schedule_;
  const GroupedProblem* problem_;
  GroupedEpilogue epilogue_;
};

}  // namespace

GeneratedStep generate_grouped_matmul(const Group& group, const Schedule& schedule) {
  const GroupedProblem problem = problem_of(group, schedule);
  const GroupedGenerator generator(group, schedule, problem);
  if (ir::has_scaled_operands(group.anchor)) {
    return generator.expanding();
  }
  if (!ir::has_tile_counter(group.anchor)) {
    return generator.portable();
  }

  // Short groups are bound by memory.
  constexpr int kShortGroup = 128;
  const Expr are_short =
      is_less(problem.cuts_rows ? problem.shape.m : problem.shape.k, problem.groups * kShortGroup);
  GeneratedStep step = generator.tuned(are_short == 1);
  if (!are_short.constant()) {
    step.condition = 1 - are_short;
    step.alternatives.push_back(generator.tuned(true));
    step.alternatives.back().condition = are_short;
  }
  return step;
}

}  // namespace castiron::cuda
