// Instantiates src/cuda/kernels/attention.cuh or attention_sm90.cuh, with the ops that make the bias inlined.
#include <algorithm>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/alternatives.h"
#include "cuda/compiler/attention_bands.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/wgmma_text.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

using Bias = AttentionProblem::Bias;

constexpr int kWidestHeadBytes = 512;
constexpr int kPanelColumns = 64;
constexpr int kWarpRows = 16;

constexpr int kQueryVariable = 2;
constexpr int kKeyVariable = 3;

// Positions among an attention's inputs.
constexpr int kBiasInput = 3;
constexpr int kRangesInput = 4;

constexpr std::string_view kConfig = R"(struct Config {{
using Element = {element};
static constexpr int kKeyWidth = {key_width};
static constexpr int kValueWidth = {value_width};
static constexpr bool kCausal = {causal};
static constexpr bool kHasRanges = {has_ranges};
static constexpr bool kHasBias = {has_bias};
static constexpr bool kKeysAreEven = {even};
{tiling}}};
static_assert(sizeof({memory}) == {shared_bytes});
)";

constexpr std::string_view kWarpConfig = R"(static constexpr int kRowWarps = {row_warps};
static constexpr int kKeyWarps = {key_warps};
static constexpr int kWarpKeys = {warp_keys};
static constexpr int kStages = {stages};
static constexpr int kSplits = {splits};
static constexpr bool kPrefetches = {prefetches};
)";

constexpr std::string_view kWarpgroupConfig = R"(static constexpr int kConsumers = {consumers};
static constexpr int kKeys = {keys};
static constexpr int kStages = {stages};
static constexpr int kQueryStages = {query_stages};
static constexpr int kSectionHeads = {section_heads};
static constexpr bool kBiasIsPerKey = {per_key};
static constexpr bool kCutsWithBias = {cuts_with_bias};
static constexpr bool kTakesTurns = {turns};
static __forceinline__ void score(float* sums, UInt64 a, UInt64 b, int accumulate) {{
{score}
}}
static __forceinline__ void mix(float* sums, const UInt32* a, UInt64 b) {{
{mix}
}}
)";

constexpr std::string_view kStatements =
    R"(const auto bias = [=](Index batch, Index head, Index query, Index key, int member) {{
{bias}return t{result};
}};
const AttentionSizes sizes{{int({batch}), int({queries}), int({keys}), int({heads}), int({group})}};
const AttentionMask<Config, decltype(bias)> mask{{sizes, {ranges}, {scale}, bias}};
attention<Config>({operands}mask);
)";

Body lower_bias(const ir::Value& attention, const Schedule& schedule) {
  const ir::Value bias = std::ssize(attention->inputs) > kBiasInput ? attention.input(kBiasInput)
                                                                    : ir::constant(0.0, DType::Float32);
  return lower_operand(bias, schedule, {coordinates_of(bias.shape())});
}

Bias kind_of_bias(const Body& bias) {
  const Instruction& result = bias.instructions[bias.result];
  if (result.kind == Instruction::Kind::Constant && result.constant == ir::Scalar(0.0)) {
    return Bias::None;
  }
  return result.variables[kQueryVariable] ? Bias::PerScore : Bias::PerKey;
}

class AttentionWriter {
 public:
  AttentionWriter(const ir::Value& attention, const Schedule& schedule, const AttentionProblem& problem)
      : attention_(attention),
        schedule_(schedule),
        bias_(lower_bias(attention, schedule)),
        printer_(bias_, {"batch", "head", "query", "key"}),
        problem_(problem) {
    problem_.bias = kind_of_bias(bias_);
    problem_.is_uneven =
        options().causal || (has_ranges() && ir::varies_along(attention_.input(kRangesInput), 2));
  }

  GeneratedStep generate(bool tuned) {
    std::visit([&](const auto& tiling) { lay_out(tiling); },
               choose_tiling(problem_, tuned && fits_tensor_maps()));
    frame_.kind = "attention";
    frame_.statements = fmt::format(
        kStatements, fmt::arg("bias", print_bias()), fmt::arg("result", bias_.result),
        fmt::arg("batch", printer_.index(attention_.size(0))),
        fmt::arg("queries", printer_.index(attention_.size(1))), fmt::arg("keys", printer_.index(keys())),
        fmt::arg("heads", printer_.index(attention_.size(2))),
        fmt::arg("group", printer_.index(heads_in_group())),
        fmt::arg("ranges",
                 has_ranges() ? pass_view(schedule_.view_of(attention_.input(kRangesInput))) : "{}"),
        fmt::arg("scale", literal(options().scale, DType::Float32)), fmt::arg("operands", operands_));
    return assemble(frame_, printer_);
  }

 private:
  const ir::Attention& options() const { return *attention_.as<ir::Attention>(); }
  bool has_ranges() const { return std::ssize(attention_->inputs) > kRangesInput; }
  const Expr& keys() const { return attention_.input(1).size(1); }
  Expr heads_in_group() const { return floor_div(attention_.size(2), attention_.input(1).size(2)); }

  // Of the queries, the keys, the values and the result.
  std::vector<View> views() const {
    return {schedule_.view_of(attention_.input(0)), schedule_.view_of(attention_.input(1)),
            schedule_.view_of(attention_.input(2)), schedule_.view_of(attention_)};
  }

  // A map has no empty axis and is given no stride of zero. A broadcast token cannot be left out as a head
  // can.
  bool fits_tensor_maps() const {
    const auto repeats_tokens = [](const View& view) { return view.strides[1] == 0 && view.shape[1] != 1; };
    return provably_less(0, keys()) && std::ranges::none_of(views(), repeats_tokens);
  }

  // A thread has the scores of two neighbouring keys. Where both load the same pair, the compiler loads it
  // once.
  std::string print_bias() {
    const Expr key = Expr::variable(kKeyVariable, keys());
    std::string text;
    for (const int id : printer_.needed_for(bias_.result, {})) {
      const Instruction& load = printer_.at(id);
      const bool is_in_pair = load.kind == Instruction::Kind::Load && load.operands.empty() &&
                              enabled("vectors") && provably_divisible(keys(), 2) &&
                              coefficient_of(load.index, kKeyVariable) == 1 &&
                              provably_divisible(load.index - key, 2);
      text += !is_in_pair
                  ? printer_.statement(id)
                  : printer_.definition(
                        id, fmt::format("widen(Vector<{}, 2>::load(b{} + ({} - member)).elements[member])",
                                        storage_type(load.dtype), load.buffer, printer_.index(load.index)));
    }
    return text;
  }

  void lay_out(const WarpTiling& tiling) {
    for (const View& view : views()) {
      operands_ += pass_view(view) + ", ";
    }
    const bool reads_cache = views()[1].buffer.space != Space::Scratch;
    define_config(
        "AttentionMemory<Config>", tiling.shared_bytes(problem_),
        fmt::format(kWarpConfig, fmt::arg("row_warps", tiling.row_warps),
                    fmt::arg("key_warps", tiling.key_warps), fmt::arg("warp_keys", tiling.warp_keys),
                    fmt::arg("stages", tiling.stages), fmt::arg("splits", tiling.splits),
                    fmt::arg("prefetches", reads_cache && tiling.key_warps > 1)));
    frame_.header = "attention.cuh";
    frame_.threads = tiling.threads();
    frame_.cluster_blocks = tiling.splits;
    frame_.blocks = attention_.size(0) * attention_.input(1).size(2) * tiling.splits *
                    ceil_div(attention_.size(1) * heads_in_group(), tiling.rows());
  }

  void lay_out(const WarpgroupTiling& tiling) {
    const std::vector<int> box_rows{tiling.queries(), tiling.keys, tiling.keys, kWarpRows};
    for (size_t operand = 0; operand < box_rows.size(); ++operand) {
      operands_ += pass_map(views()[operand], box_rows[operand]) + ", ";
    }
    const std::string score = wgmma_of_tiles(attention_.dtype(), tiling.keys);
    const std::string mix = wgmma_of_fragments(attention_.dtype(), padded_width(problem_.value_width));
    define_config(
        "AttentionPipeline<Config>::Memory", tiling.shared_bytes(problem_),
        fmt::format(kWarpgroupConfig, fmt::arg("consumers", tiling.consumers), fmt::arg("keys", tiling.keys),
                    fmt::arg("stages", tiling.stages), fmt::arg("query_stages", tiling.query_stages),
                    fmt::arg("section_heads", tiling.section_heads), fmt::arg("turns", tiling.takes_turns),
                    fmt::arg("cuts_with_bias", problem_.bias == Bias::PerKey && !problem_.is_uneven),
                    fmt::arg("per_key", problem_.bias == Bias::PerKey), fmt::arg("score", score),
                    fmt::arg("mix", mix)));
    frame_.header = "attention_sm90.cuh";
    frame_.threads = tiling.threads();
    frame_.blocks =
        min(attention_.size(0) * attention_.size(2) * ceil_div(attention_.size(1), tiling.queries()),
            tiling.most_blocks());
    frame_.blocks_at_once = tiling.blocks_at_once;
  }

  void define_config(std::string_view memory, int shared_bytes, const std::string& tiling) {
    frame_.shared_bytes = shared_bytes;
    frame_.definitions = fmt::format(
        kConfig, fmt::arg("element", storage_type(attention_.dtype())),
        fmt::arg("key_width", problem_.key_width), fmt::arg("value_width", problem_.value_width),
        fmt::arg("causal", options().causal), fmt::arg("has_ranges", has_ranges()),
        fmt::arg("has_bias", problem_.bias != Bias::None), fmt::arg("even", provably_divisible(keys(), 2)),
        fmt::arg("tiling", tiling), fmt::arg("memory", memory), fmt::arg("shared_bytes", shared_bytes));
  }

  // Adds a parameter, and returns the HeadsView or RangesView that uses it.
  std::string pass_view(const View& view) {
    const size_t number = frame_.arguments.size();
    frame_.parameters += fmt::format("{0}* tensor{1}, Int64 offset{1}, ", storage_type(view.dtype), number);
    frame_.arguments.emplace_back(view.buffer);
    frame_.arguments.emplace_back(view.offset);  // So that layers whose caches share a buffer share a kernel.
    return fmt::format("{{tensor{0} + offset{0}, {1}, {2}, {3}}}", number, printer_.index(view.strides[0]),
                       printer_.index(view.strides[1]), printer_.index(view.strides[2]));
  }

  // Adds a parameter, and returns the HeadsMap that uses it.
  std::string pass_map(View view, int box_rows) {
    for (const int axis : {0, 2}) {
      view.shape[axis] = view.strides[axis] == 0 ? 1 : view.shape[axis];
    }
    const size_t number = frame_.arguments.size();
    frame_.parameters += fmt::format("const __grid_constant__ TensorMap map{}, ", number);
    frame_.arguments.emplace_back(TensorMap{view, {1, box_rows, 1, kPanelColumns}});
    return fmt::format("{{map{}, {}, {}}}", number, view.shape[0] != 1, view.shape[2] != 1);
  }

  const ir::Value& attention_;
  const Schedule& schedule_;
  Body bias_;
  BodyPrinter printer_;
  AttentionProblem problem_;
  KernelFrame frame_;
  std::string operands_;
};

}  // namespace

bool can_fuse_attention(const ir::Value& attention) {
  const auto is_supported = [&](const Expr& width) {
    return width.constant() && provably_divisible(width, 8) && provably_less(0, width) &&
           provably_less_equal(width * size_of(attention.dtype()), kWidestHeadBytes);
  };
  return (is_half(attention.dtype()) || attention.dtype() == DType::Float32) &&
         is_supported(attention.input(0).size(3)) && is_supported(attention.size(3));
}

GeneratedStep generate_attention(const Group& group, const Schedule& schedule, bool tuned) {
  const AttentionBands bands = attention_bands(group.anchor, schedule);
  Alternatives alternatives(bands.size);
  for (const auto& [most, problem] : bands.problems) {
    GeneratedStep step =
        AttentionWriter(group.anchor, schedule, problem).generate(tuned && enabled("tuned-attention"));
    const std::string text = step.source.text;
    alternatives.add(most, text, [&] { return std::move(step); });
  }
  return std::move(alternatives).finish();
}

}  // namespace castiron::cuda
