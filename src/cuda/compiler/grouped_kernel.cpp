#include "cuda/compiler/grouped_kernel.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/grouped_epilogue.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_config.h"
#include "ir/grouped_matmul.h"

namespace castiron::cuda {
namespace {

constexpr int kChunkColumns = 8;
constexpr int kPanelWidth = 64;

struct GroupedProblem {
  MatmulShape shape;
  Expr groups;
  bool cuts_rows = false;
  int64_t paired_run = 0;
  View a;
  View b;
  DType element = DType::BFloat16;  ///< What is multiplied.

  bool transposes_a() const { return !cuts_rows; }
  bool transposes_b() const { return !cuts_rows || (b.strides[2] != 1 && b.shape[2] != 1); }

  // A cluster lies along an axis whose tiles are counted at compile time.
  int blocks_sharing_a(const MatmulTiling& tiling) const { return cuts_rows ? tiling.cluster_blocks : 1; }
  int blocks_sharing_b(const MatmulTiling& tiling) const { return cuts_rows ? 1 : tiling.cluster_blocks; }

  Expr tiles_across(const MatmulTiling& tiling) const {
    return ceil_div(shape.n * shape.parts, tiling.columns);
  }
  /// Of all the groups. Each may end in a part of a tile.
  Expr most_tiles_down(const MatmulTiling& tiling) const {
    const Expr whole = ceil_div(shape.m, tiling.rows());
    return cuts_rows ? min(whole + groups, shape.m) : whole * groups;
  }
};

GroupedProblem problem_of(const Group& group, const Schedule& schedule) {
  const ir::Value& product = group.anchor;
  const DType dtype = product.input(0).dtype();
  MatmulShape shape = shape_of(product, group.pairs_columns);
  shape.k = shape.k * (dtype == DType::UInt8 ? 2 : 1);
  return {.shape = shape,
          .groups = product.input(2).size(0),
          .cuts_rows = product.as<ir::GroupedMatmul>()->axis == ir::GroupedMatmul::Axis::Rows,
          .paired_run = group.paired_run,
          .a = schedule.view_of(product.input(0)),
          .b = schedule.view_of(product.input(1)),
          .element = ir::has_scaled_operands(product) ? DType::BFloat16 : dtype};
}

bool suits(const MatmulTiling& tiling, const GroupedProblem& problem) {
  const Expr along_cluster =
      problem.cuts_rows ? problem.tiles_across(tiling) : ceil_div(problem.shape.m, tiling.rows());
  return tiling.lanes == kChunkColumns && provably_divisible(along_cluster, tiling.cluster_blocks) &&
         (!problem.transposes_b() || tiling.columns / problem.shape.parts % kPanelWidth == 0);
}

// Measured on an H100. Large tiles spare L2, and consumers that take turns hide their epilogues.
std::vector<std::string_view> best_tilings_first(const GroupedProblem& problem, bool has_short_groups) {
  constexpr int64_t kShortDepth = 1024;
  if (has_short_groups || (problem.cuts_rows && provably_less_equal(problem.shape.k, kShortDepth))) {
    return {"2x128x128-turns", "2x64x128-turns"};
  }
  if (!problem.cuts_rows) {
    return {"2x128x192-turns-cluster", "2x128x128-turns-cluster", "2x128x128-turns", "2x64x128-turns"};
  }
  return {"2x128x128-cluster", "2x128x128-turns", "2x64x128-turns"};
}

std::optional<MatmulTiling> tuned_tiling(const GroupedProblem& problem, const Body& epilogue,
                                         const Schedule& schedule, bool has_short_groups) {
  // A tensor map cannot be empty.
  if (!is_half(problem.a.dtype) || !provably_divisible(problem.shape.n, kChunkColumns) ||
      !provably_less(0, problem.shape.k)) {
    return std::nullopt;
  }
  MatmulProblem typical = problem_of(problem.shape, schedule.typical_sizes, cost_of_epilogue(epilogue));
  typical.most_lanes = kChunkColumns;
  typical.epilogue.row_bytes += std::exchange(typical.epilogue.column_bytes, 0);  // Rows share no loads.
  typical.most_batch = Range::kHighest;                                           // So b never stays.
  std::vector<MatmulTiling> tilings = possible_tilings(typical);
  std::erase_if(tilings, [&](const MatmulTiling& tiling) { return !suits(tiling, problem); });
  if (tilings.empty()) {
    return std::nullopt;
  }

  const std::vector<std::string_view> best = best_tilings_first(problem, has_short_groups);
  MatmulTiling tiling = std::ranges::min(tilings, {}, [&](const MatmulTiling& each) {
    return lists("CASTIRON_MATMUL", each.name()) ? -1 : std::ranges::find(best, each.name()) - best.begin();
  });
  // Walking through the groups takes registers, in the producers and the consumers alike.
  constexpr int kMostConsumerRegisters = 232;
  tiling.consumer_registers = std::min(tiling.consumer_registers, kMostConsumerRegisters);
  tiling.strips_ahead = std::clamp(tiling.strips_ahead - 1, 0, 1);
  return tiling;
}

MatmulTiling portable_tiling(const GroupedProblem& problem) {
  constexpr int kColumns = 128;
  constexpr int kColumnsWithoutChunks = 32;  // The epilogue then has more strips, and takes long to compile.
  constexpr int kStages = 4;
  // Threads have pairs of columns, and can exchange those for whole chunks.
  const int lanes =
      provably_divisible(problem.shape.n, kChunkColumns) ? kChunkColumns : lanes_for(problem.shape.n, 2);
  return {.slabs = 2,
          .columns = lanes == kChunkColumns ? kColumns : kColumnsWithoutChunks,
          .a_stages = kStages,
          .b_stages = kStages,
          .lanes = lanes,
          .strips_gained = 1};
}

std::string config(const GroupedProblem& problem, const MatmulTiling& tiling, std::string_view more_members) {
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

// See copy_lines.
TensorMap map_of_panels(View view, bool cuts_rows) {
  const int depth = tile_depth(size_of(view.dtype));
  const Expr pitch =
      view.shape[2] == 1 ? ceil_div(view.shape[1], kChunkColumns) * kChunkColumns : view.strides[2];
  view.shape = {cuts_rows ? view.shape[0] : view.shape[2], cuts_rows ? view.shape[2] : depth, view.shape[1]};
  view.strides = {cuts_rows ? view.strides[0] : pitch, pitch, 1};
  return {view, {1, depth, kPanelWidth}};
}

KernelFrame tuned_frame(const GroupedProblem& problem, const MatmulTiling& tiling) {
  const int depth = tile_depth(size_of(problem.a.dtype));
  KernelFrame frame;
  frame.header = "grouped_matmul_sm90.cuh";
  frame.definitions =
      config(problem, tiling,
             multiply_function(problem.a.dtype, tiling, problem.transposes_a(), problem.transposes_b()));
  frame.parameters = "const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, ";
  frame.arguments = {problem.transposes_a() ? map_of_panels(problem.a, problem.cuts_rows)
                                            : TensorMap{problem.a, {1, kSlabRows, depth}},
                     problem.transposes_b() ? map_of_panels(problem.b, problem.cuts_rows)
                                            : map_of_columns(problem.b, tiling, problem.shape.parts)};
  frame.cluster_blocks = tiling.cluster_blocks;
  frame.blocks_at_once = tiling.blocks_at_once();
  frame.blocks = min(problem.most_tiles_down(tiling) * problem.tiles_across(tiling),
                     kMultiprocessors * frame.blocks_at_once);
  frame.threads = tiling.threads();
  frame.shared_bytes = tiling.shared_bytes();
  return frame;
}

constexpr int kExpanderWarps = 8;
constexpr int kExpanderRegisters = 72;

MatmulTiling expanding_tiling() {
  constexpr int kColumns = 128;
  constexpr int kConsumerRegisters = 184;
  constexpr int kStages = 3;
  return {.warpgroups = 2,
          .slabs = 2,
          .columns = kColumns,
          .a_stages = kStages,
          .b_stages = kStages,
          .lanes = kChunkColumns,
          .consumer_registers = kConsumerRegisters};
}

KernelFrame expanding_frame(const ir::Value& product, const GroupedProblem& problem,
                            const MatmulTiling& tiling, const Schedule& schedule, BodyPrinter& printer) {
  KernelFrame frame;
  frame.header = "grouped_expanding_sm90.cuh";
  frame.definitions =
      config(problem, tiling,
             fmt::format("using Packed = {};\n", storage_type(problem.a.dtype)) +
                 constant_line("kExpanderWarps", kExpanderWarps) +
                 constant_line("kExpanderRegisters", kExpanderRegisters) +
                 multiply_function(problem.element, tiling, /*transposes_a=*/true, /*transposes_b=*/true));
  const int warp_rows = tile_depth(size_of(problem.element)) / kExpanderWarps;
  const int packed_rows = problem.a.dtype == DType::UInt8 ? warp_rows / 2 + 1 : warp_rows;
  const auto buffer_of = [&](int input) { return schedule.buffers.at(product.input(input).node()); };
  const auto add_operand = [&](std::string_view name, View view, int scales, int first_runs) {
    std::swap(view.shape[1], view.shape[2]);
    view.strides = {0, view.strides[2], 1};
    frame.parameters += fmt::format(
        "const __grid_constant__ TensorMap {0}_map, const BFloat16* {0}_scales, const Int64* "
        "{0}_first_runs, ",
        name);
    frame.arguments.insert(frame.arguments.end(), {TensorMap{view, {1, packed_rows, kTileRowBytes}},
                                                   buffer_of(scales), buffer_of(first_runs)});
    frame.statements += fmt::format(
        "const ScaledOperand {0}{{{0}_map, {0}_scales, int({1}), int({2}), {0}_first_runs, origins}};\n",
        name, printer.index(product.input(scales).size(0)), printer.index(product.input(scales).size(1)));
  };
  add_operand("a", problem.a, ir::kScalesOfA, ir::kFirstRunsOfA);
  add_operand("b", problem.b, ir::kScalesOfB, ir::kFirstRunsOfB);
  frame.parameters += "const Int64* origins, ";
  frame.arguments.emplace_back(buffer_of(ir::kOrigins));
  frame.blocks = min(problem.most_tiles_down(tiling) * problem.tiles_across(tiling), kMultiprocessors);
  constexpr int kWarpSize = 32;
  frame.threads = (4 * tiling.warpgroups + kExpanderWarps) * kWarpSize;
  // Each warp has a queue, with its rows of every 128 columns in each stage.
  constexpr int kPackedStages = 3;
  const int boxes = (tiling.rows() + tiling.columns) / kTileRowBytes;
  frame.shared_bytes =
      tiling.shared_bytes() + kExpanderWarps * kPackedStages * stage_bytes(boxes * warp_rows);
  return frame;
}

KernelFrame portable_frame(const GroupedProblem& problem, const MatmulTiling& tiling, BodyPrinter& printer) {
  constexpr int kThreads = 128;
  constexpr int kPaddedLineBytes = 80;
  KernelFrame frame;
  frame.header = "grouped_matmul.cuh";
  frame.definitions = config(problem, tiling, "");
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

GeneratedStep generate(const Group& group, const Schedule& schedule, const Body& body,
                       const std::optional<MatmulTiling>& tiling) {
  if (debugging("tiles")) {
    fmt::print(stderr, "castiron: grouped {}={}\n", to_string(group.anchor.shape()),
               tiling ? tiling->name() : "portable");
  }
  const GroupedProblem problem = problem_of(group, schedule);
  const MatmulTiling portable = portable_tiling(problem);
  BodyPrinter printer(body, epilogue_variables());
  KernelFrame frame;
  if (!tiling) {
    frame = portable_frame(problem, portable, printer);
  } else if (ir::has_scaled_operands(group.anchor)) {
    frame = expanding_frame(group.anchor, problem, *tiling, schedule, printer);
  } else {
    frame = tuned_frame(problem, *tiling);
  }
  frame.kind = "grouped_matmul";
  frame.parameters += "const Int64* ends, ";
  frame.arguments.emplace_back(schedule.buffers.at(group.anchor.input(2).node()));
  frame.statements += print_grouped_epilogue(printer, portable.lanes, problem.element);
  frame.statements +=
      fmt::format("grouped_matmul<Config>(a, b, ends, {{int({}), int({}), int({}), int({})}}, epilogue);\n",
                  printer.index(problem.groups), printer.index(problem.shape.m),
                  printer.index(problem.shape.n), printer.index(problem.shape.k));
  return assemble(frame, printer);
}

}  // namespace

GeneratedStep generate_grouped_matmul(const Group& group, const Schedule& schedule, bool tuned) {
  const GroupedProblem problem = problem_of(group, schedule);
  const Body body = lower_grouped_epilogue(group, schedule, portable_tiling(problem).lanes);
  if (!tuned || !enabled("fused-matmul")) {
    return generate(group, schedule, body, std::nullopt);
  }
  if (ir::has_scaled_operands(group.anchor)) {
    return generate(group, schedule, body, expanding_tiling());
  }
  const auto generate_for = [&](bool has_short_groups) {
    return generate(group, schedule, body, tuned_tiling(problem, body, schedule, has_short_groups));
  };

  // Short groups are bound by memory. Every tiling gives the same bits.
  constexpr int kShortGroup = 128;
  const Expr are_short =
      is_less(problem.cuts_rows ? problem.shape.m : problem.shape.k, problem.groups * kShortGroup);
  GeneratedStep step = generate_for(are_short == 1);
  if (!are_short.constant()) {
    step.condition = 1 - are_short;
    step.alternatives.push_back(generate_for(true));
    step.alternatives.back().condition = are_short;
  }
  return step;
}

}  // namespace castiron::cuda
