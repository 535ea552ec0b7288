// Instantiates src/cuda/kernels/matmul_sm90.cuh, with the group's elementwise ops as its epilogue.
#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_tiles.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

constexpr int kBatch = 0;
constexpr int kRow = 1;
constexpr int kMostLanes = 8;
constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupRows = 64;
constexpr int kProducerThreads = 64;

// Inline PTX cannot take an array, so each width of wgmma needs its own operand list.
std::string wgmma(DType dtype, int columns) {
  const int count = columns / 2;
  std::string registers;
  std::string operands;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    operands += fmt::format("{}\"+f\"(sums[{}])", i == 0 ? "" : ", ", i);
  }
  return fmt::format(
      "asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{0}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} "
      "{{{3}}}, %{4}, %{5}, p, 1, 1, 0, 0; }}\"\n: {6}\n: \"l\"(a), \"l\"(b), \"r\"(accumulate));",
      count + 2, columns, dtype == DType::Float16 ? "f16" : "bf16", registers, count, count + 1, operands);
}

struct Operand {
  TensorMap map;
  std::string config;
};

Operand describe_operand(View view, int tile_rows, int stages) {
  const bool has_batch = view.strides[0] != 0;
  if (!has_batch) {
    view.shape[0] = 1;
  }
  return {{view, {1, tile_rows, kTileDepth}},
          fmt::format("OperandConfig<{}, {}, {}>", stages, view.buffer.space == Space::Weight, has_batch)};
}

Body lower_epilogue(const Group& group, const Schedule& schedule, int lanes) {
  const Shape& shape = group.anchor.shape();
  const Shape at{Expr::variable(kBatch, shape[0]), Expr::variable(kRow, shape[1]),
                 lane_column(shape[2], lanes)};
  const std::optional<Shape> coordinates =
      ir::invert_position(group.anchor_position, group.value.shape(), flatten(at, shape));
  if (!coordinates) {
    internal_error("an epilogue does not map one-to-one onto its matmul");
  }
  return lower_group(group, schedule, {*coordinates});
}

constexpr std::string_view kConfig = R"(struct Config {{
static constexpr int kTileRows = {rows};
static constexpr int kTileColumns = {columns};
using A = {a};
using B = {b};
static constexpr int kLanes = {lanes};
static constexpr bool kTradesRegisters = {trades};
static __forceinline__ void multiply(float (&sums)[kTileColumns / 2], UInt64 a, UInt64 b, int accumulate) {{
{wgmma}
}}
}};
)";

constexpr std::string_view kStatements = R"(const auto epilogue = [=](Index batch, Index row, Index chunk) {{
{loads}return [=](const float* sums, bool is_inside) {{
{store}}};
}};
matmul<Config>(map_a, map_b, {{int({batch}), int({m}), int({n}), int({k})}}, epilogue);
)";

}  // namespace

bool can_fuse_matmul(const ir::Value& matmul) {
  const ir::Value& a = matmul.input(0);
  return is_half(a.dtype()) && provably_divisible(a.size(2) * size_of(a.dtype()), kTensorAlignment);
}

GeneratedStep generate_matmul(const Group& group, const Schedule& schedule) {
  const ir::Value& matmul = group.anchor;
  const MatmulTiling tiling = choose_tiling(problem_of(matmul, schedule.typical_sizes));
  const Operand a = describe_operand(schedule.view_of(matmul.input(0)), tiling.rows, tiling.a_stages);
  const Operand b = describe_operand(schedule.view_of(matmul.input(1)), tiling.columns, tiling.b_stages);
  const int lanes = lanes_for(matmul.size(2), kMostLanes);
  const Body body = lower_epilogue(group, schedule, lanes);
  BodyPrinter printer(body, {"batch", "row", "chunk", "lane"});

  // Registers are traded by whole warpgroups.
  const int consumers = tiling.rows / kWarpgroupRows;
  const bool trades_registers = consumers > 1;
  const Expr tiles =
      matmul.size(0) * ceil_div(matmul.size(1), tiling.rows) * ceil_div(matmul.size(2), tiling.columns);

  KernelFrame frame;
  frame.kind = "matmul";
  frame.header = "matmul_sm90.cuh";
  frame.definitions = fmt::format(kConfig, fmt::arg("rows", tiling.rows), fmt::arg("columns", tiling.columns),
                                  fmt::arg("a", a.config), fmt::arg("b", b.config), fmt::arg("lanes", lanes),
                                  fmt::arg("trades", trades_registers),
                                  fmt::arg("wgmma", wgmma(matmul.input(0).dtype(), tiling.columns)));
  frame.parameters = "const __grid_constant__ TensorMap map_a, const __grid_constant__ TensorMap map_b, ";
  frame.arguments = {a.map, b.map};

  ChunkPrinter chunk(printer, lanes);
  const std::string loads = chunk.outside_lanes(body.result);
  frame.statements = fmt::format(
      kStatements, fmt::arg("loads", loads), fmt::arg("store", chunk.store("is_inside")),
      fmt::arg("batch", printer.index(matmul.size(0))), fmt::arg("m", printer.index(matmul.size(1))),
      fmt::arg("n", printer.index(matmul.size(2))), fmt::arg("k", printer.index(matmul.input(0).size(2))));

  frame.blocks_at_once = tiling.shares_multiprocessor ? 2 : 1;
  frame.blocks = min(tiles, kMultiprocessors * frame.blocks_at_once);
  frame.threads = consumers * kWarpgroupThreads + (trades_registers ? kWarpgroupThreads : kProducerThreads);
  frame.shared_bytes = tiling.shared_bytes();
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
