#include "cuda/compiler/grouped_expanding_kernel.h"

#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/matmul_config.h"
#include "cuda/compiler/wgmma_text.h"
#include "ir/grouped_matmul.h"

namespace castiron::cuda {
namespace {

constexpr int kStepDepth = tile_depth(2);

// Two warpgroups of consumers, one of expanders, and one for the fetching thread share 512 registers.
constexpr int kThreads = 512;
constexpr int kConsumerRegisters = 200;
constexpr int kExpanderRegisters = 72;
constexpr int kFetcherRegisters = 40;

MatmulTiling expanding_tiling() {
  constexpr int kColumns = 128;
  constexpr int kPackedStages = 6;
  return {.warpgroups = 2,
          .slabs = 2,
          .columns = kColumns,
          .a_stages = kPackedStages,
          .b_stages = 4,
          .lanes = ir::kScaledColumns,
          .consumer_registers = kConsumerRegisters};
}

// Room for a byte of each element, and for the scales of the shortest runs.
int packed_rows(const MatmulTiling& tiling) {
  const int lines = tiling.rows() + tiling.columns;
  return lines / kTileRowBytes * kStepDepth + lines / kPanelWidth * ir::kSpareRuns;
}

std::string config(const GroupedProblem& problem, const MatmulTiling& tiling) {
  const std::string multiply = fmt::format(
      "static __forceinline__ void multiply(float (&sums)[kTileColumns / 2], const UInt32 (&a)[4], "
      "UInt64 b) {{\n{}\n}}\n",
      wgmma_of_fragments(problem.element, tiling.columns));
  return grouped_config(problem, tiling,
                        fmt::format("using Packed = {};\n", storage_type(problem.a.dtype)) +
                            constant_line("kRunLength", ir::scaled_run(problem.a.dtype)) +
                            constant_line("kPackedRows", packed_rows(tiling)) +
                            constant_line("kExpanderRegisters", kExpanderRegisters) +
                            constant_line("kFetcherRegisters", kFetcherRegisters) + multiply);
}

// See PackedLayout for both boxes.
TensorMap map_of_elements(View view) {
  std::swap(view.shape[1], view.shape[2]);
  view.strides = {0, view.strides[2], 1};
  return {view, {1, view.dtype == DType::UInt8 ? kStepDepth / 2 + 1 : kStepDepth, kTileRowBytes}};
}

TensorMap map_of_scales(View view, int lines, DType packed) {
  view.shape = {floor_div(view.shape[1], kPanelWidth), view.shape[0], kPanelWidth};
  view.strides = {kPanelWidth, view.strides[0], 1};
  return {view, {lines / kPanelWidth, kStepDepth / ir::scaled_run(packed), kPanelWidth}};
}

}  // namespace

KernelFrame expanding_frame(const ir::Value& product, const GroupedProblem& problem, const Schedule& schedule,
                            BodyPrinter& printer) {
  const MatmulTiling tiling = expanding_tiling();
  const auto buffer_of = [&](int input) { return schedule.buffers.at(product.input(input).node()); };
  KernelFrame frame;
  frame.header = "grouped_expanding_sm90.cuh";
  frame.definitions = config(problem, tiling);
  frame.parameters = "const Int64* origins, ";
  frame.arguments = {buffer_of(ir::kOrigins)};

  const auto add_operand = [&](std::string_view name, const View& elements, int lines, int scales,
                               int first_runs) {
    frame.parameters += fmt::format(
        "const __grid_constant__ TensorMap {0}_elements, const __grid_constant__ TensorMap {0}_scales, "
        "const Int64* {0}_first_runs, ",
        name);
    frame.arguments.emplace_back(map_of_elements(elements));
    frame.arguments.emplace_back(
        map_of_scales(schedule.view_of(product.input(scales)), lines, elements.dtype));
    frame.arguments.emplace_back(buffer_of(first_runs));
    frame.statements +=
        fmt::format("const ScaledOperand {0}{{{0}_elements, {0}_scales, int({1}), {0}_first_runs}};\n", name,
                    printer.index(product.input(scales).size(0) - ir::kSpareRuns));
  };
  add_operand("a", problem.a, tiling.rows(), ir::kScalesOfA, ir::kFirstRunsOfA);
  add_operand("b", problem.b, tiling.columns, ir::kScalesOfB, ir::kFirstRunsOfB);

  frame.blocks = min(problem.most_tiles_down(tiling) * problem.tiles_across(tiling), kMultiprocessors);
  frame.threads = kThreads;
  frame.shared_bytes =
      tiling.a_stages * stage_bytes(packed_rows(tiling)) + tiling.b_stages * stage_bytes(tiling.columns);
  return frame;
}

}  // namespace castiron::cuda
