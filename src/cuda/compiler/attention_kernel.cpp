// Instantiates src/cuda/kernels/attention.cuh, with the ops that make its mask inlined.
#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "ir/builder.h"

namespace castiron::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpThreads = 32;
constexpr int kWarpQueries = 16;
constexpr int kWidestHead = 128;

struct AttentionTiling {
  int key_width = 0;
  int value_width = 0;
  int query_warps = kWarps;
  int key_warps = 1;
  int warp_keys = 0;
  int stages = 2;

  int queries() const { return query_warps * kWarpQueries; }
  int keys() const { return key_warps * warp_keys; }

  // The size of AttentionMemory, which the kernel checks.
  int shared_bytes() const {
    const auto padded = [](int width) { return (width + 15) / 16 * 16 + 8; };
    const int operands =
        queries() * padded(key_width) + stages * keys() * (padded(key_width) + padded(value_width));
    const int partials = key_warps * queries() * padded(value_width);
    return std::max(operands * size_of(DType::Float16), partials * size_of(DType::Float32));
  }
};

Expr block_count(const ir::Value& attention, const AttentionTiling& tiling) {
  return attention.size(0) * attention.size(2) * ceil_div(attention.size(1), tiling.queries());
}

AttentionTiling choose_tiling(const ir::Value& attention, const Schedule& schedule) {
  AttentionTiling tiling;
  tiling.key_width = static_cast<int>(attention.input(0).size(3).offset());
  tiling.value_width = static_cast<int>(attention.size(3).offset());
  // Wide heads take fewer keys at a time, to stay within registers and the smallest GPU's shared memory.
  tiling.warp_keys = std::max(tiling.key_width, tiling.value_width) <= kWidestHead / 2 ? 64 : 32;

  const bool fills_gpu =
      evaluate(block_count(attention, tiling), schedule.typical_sizes) >= kMultiprocessors / 2;
  if (!fills_gpu) {
    std::swap(tiling.query_warps, tiling.key_warps);
    tiling.warp_keys /= 2;
  }
  if (provably_less_equal(attention.input(1).size(1), tiling.keys())) {
    tiling.stages = 1;
  }
  return tiling;
}

constexpr std::string_view kConfig = R"(struct Config {{
using Element = {element};
static constexpr int kKeyWidth = {key_width};
static constexpr int kValueWidth = {value_width};
static constexpr bool kCausal = {causal};
static constexpr int kQueryWarps = {query_warps};
static constexpr int kKeyWarps = {key_warps};
static constexpr int kWarpKeys = {warp_keys};
static constexpr int kStages = {stages};
}};
static_assert(sizeof(AttentionMemory<Config>) == {shared_bytes});
)";

constexpr std::string_view kStatements =
    R"(const auto bias = [=](Index batch, Index head, Index query, Index key) {{
{bias}return t{result};
}};
attention<Config, Config::Element>({views}{{int({queries}), int({keys}), int({heads}), int({group})}}, {scale}, bias);
)";

}  // namespace

bool can_fuse_attention(const ir::Value& attention) {
  const auto is_supported = [](const Expr& width) {
    return width.constant() && provably_divisible(width, 8) && provably_less(0, width) &&
           provably_less_equal(width, kWidestHead);
  };
  return is_half(attention.dtype()) && is_supported(attention.input(0).size(3)) &&
         is_supported(attention.size(3));
}

GeneratedStep generate_attention(const Group& group, const Schedule& schedule) {
  const ir::Value& attention = group.anchor;
  const ir::Attention& options = *attention.as<ir::Attention>();
  const AttentionTiling tiling = choose_tiling(attention, schedule);
  const ir::Value bias =
      attention->inputs.size() > 3 ? attention.input(3) : ir::constant(0.0, DType::Float32);
  const Body body = lower_operand(bias, schedule, {coordinates_of(bias.shape())});
  BodyPrinter printer(body, {"batch", "head", "query", "key"});

  KernelFrame frame;
  frame.kind = "attention";
  frame.header = "attention.cuh";
  frame.definitions =
      fmt::format(kConfig, fmt::arg("element", storage_type(attention.dtype())),
                  fmt::arg("key_width", tiling.key_width), fmt::arg("value_width", tiling.value_width),
                  fmt::arg("causal", options.causal), fmt::arg("query_warps", tiling.query_warps),
                  fmt::arg("key_warps", tiling.key_warps), fmt::arg("warp_keys", tiling.warp_keys),
                  fmt::arg("stages", tiling.stages), fmt::arg("shared_bytes", tiling.shared_bytes()));

  std::string views;
  for (const ir::Value& tensor : {attention.input(0), attention.input(1), attention.input(2), attention}) {
    const View view = schedule.view_of(tensor);
    const size_t number = frame.arguments.size();
    frame.parameters += fmt::format("Config::Element* tensor{}, ", number);
    frame.arguments.emplace_back(view.buffer);
    views += fmt::format("{{tensor{} + ({}), {}, {}, {}}}, ", number, printer.index(view.offset),
                         printer.index(view.strides[0]), printer.index(view.strides[1]),
                         printer.index(view.strides[2]));
  }
  std::string bias_statements;
  for (const int id : printer.needed_for(body.result, {})) {
    bias_statements += printer.statement(id);
  }
  frame.statements =
      fmt::format(kStatements, fmt::arg("bias", bias_statements), fmt::arg("result", body.result),
                  fmt::arg("views", views), fmt::arg("queries", printer.index(attention.size(1))),
                  fmt::arg("keys", printer.index(attention.input(1).size(1))),
                  fmt::arg("heads", printer.index(attention.size(2))),
                  fmt::arg("group", printer.index(floor_div(attention.size(2), attention.input(1).size(2)))),
                  fmt::arg("scale", literal(options.scale, DType::Float32)));

  frame.blocks = block_count(attention, tiling);
  frame.threads = kWarps * kWarpThreads;
  frame.shared_bytes = tiling.shared_bytes();
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
