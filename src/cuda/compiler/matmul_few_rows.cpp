#include "cuda/compiler/matmul_few_rows.h"

#include <algorithm>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/alternatives.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_epilogue.h"
#include "cuda/compiler/matmul_neighbours.h"

namespace castiron::cuda {
namespace {

constexpr int kVeryFewRows = 3;

// As the kernel has them.
constexpr int kMostRows = 16;
constexpr int kRowsOfB = 16;
constexpr int kWarps = 8;
constexpr int kThreads = (kWarps + 2) * 32;
constexpr int kPitchBytes = 1088;

// Adds a pointer parameter, and returns the initialiser of a StridedMatrices.
std::string add_operand(KernelFrame& frame, BodyPrinter& printer, std::string_view name, const View& view) {
  frame.parameters += fmt::format("const Config::Element* {}, ", name);
  frame.arguments.emplace_back(view.buffer);
  return fmt::format("{{{} + ({}), {}, {}}}", name, printer.index(view.offset),
                     printer.index(view.strides[0]), printer.index(view.strides[1]));
}

constexpr std::string_view kConfig = R"(struct Config {{
using Element = {element};
using A = OperandConfig<{stages}, {a_is_weight}>;
using B = OperandConfig<{stages}, {b_is_weight}>;
static constexpr int kRows = {rows};
static constexpr int kParts = {parts};
}};
)";

GeneratedStep generate_for(int rows, const Group& group, const Schedule& schedule) {
  const MatmulShape shape = shape_of(group.anchor, group.pairs_columns);
  const int sums_bytes = kWarps * parts_of(rows, 8) * 8 * kRowsOfB * size_of(DType::Float32);
  const int step_bytes = stage_bytes(parts_of(rows * kPitchBytes, kTileRowBytes)) +
                         stage_bytes(parts_of(kRowsOfB * kPitchBytes, kTileRowBytes));
  const int stages = (kHalfSharedBytes - sums_bytes) / step_bytes;

  const Body body = lower_epilogue(group, schedule, 1);
  BodyPrinter printer(body, epilogue_variables());
  const View view_a = schedule.view_of(group.anchor.input(0));
  const View view_b = schedule.view_of(group.anchor.input(1));

  KernelFrame frame;
  frame.kind = "matmul";
  frame.header = "matmul_few_rows.cuh";
  frame.definitions =
      fmt::format(kConfig, fmt::arg("element", storage_type(view_b.dtype)), fmt::arg("stages", stages),
                  fmt::arg("rows", rows), fmt::arg("parts", shape.parts),
                  fmt::arg("a_is_weight", view_a.buffer.space == Space::Weight),
                  fmt::arg("b_is_weight", view_b.buffer.space == Space::Weight));
  const std::string a = add_operand(frame, printer, "a", view_a);
  const std::string b = add_operand(frame, printer, "b", view_b);
  const std::string next_weight = add_next_long_weight(frame, group, schedule);
  frame.statements = print_epilogue(printer, 1);
  frame.statements += fmt::format("matmul_few_rows<Config>({}, {}, {}, {}, epilogue);\n", a, b,
                                  print_sizes(group, printer), next_weight);

  // One block on each multiprocessor does not saturate DRAM, and nor do a few that have a last tile left.
  frame.blocks_at_once = 2;
  const Expr tiles = shape.batch * ceil_div(shape.m, rows) * ceil_div(shape.n, kRowsOfB / shape.parts);
  frame.blocks = ceil_div(tiles, max(ceil_div(tiles, frame.blocks_at_once * kMultiprocessors), 1));
  frame.threads = kThreads;
  frame.shared_bytes = stages * step_bytes;
  return assemble(frame, printer);
}

}  // namespace

bool has_few_rows(const ir::Value& product, std::span<const int64_t> sizes) {
  return product.as<ir::Matmul>() != nullptr && is_half(product.input(0).dtype()) &&
         evaluate(product.size(1), sizes) <= kMostRows && enabled("few-rows");
}

GeneratedStep generate_few_rows(const Group& group, const Schedule& schedule) {
  const Expr rows = group.anchor.size(1);
  const Range range = range_of(rows);
  // Room that a's queue does not need goes to the weights'.
  Alternatives alternatives(rows);
  for (const int most : {kVeryFewRows, kMostRows}) {
    if (most >= std::min<int64_t>(range.lower, kMostRows)) {
      const auto taken = static_cast<int>(std::clamp<int64_t>(range.upper, 1, most));
      alternatives.add(most, std::to_string(taken), [&] { return generate_for(taken, group, schedule); });
    }
  }
  return std::move(alternatives).finish();
}

}  // namespace castiron::cuda
