#include <numeric>
#include <utility>

#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/operand_layouts.h"
#include "passes/passes.h"
#include "runtime/program.h"

namespace castiron {
namespace {

using ir::Value;

constexpr int kAcross = 2;
constexpr int kChannels = 3;
constexpr int64_t kMostThinChannels = 16;

struct Operands {
  Value x;
  Value weight;
  ir::Convolution options;
};

int64_t aligned_elements(const Value& x) {
  return kTensorAlignment / size_of(x.dtype());
}

Value pad_to_multiple(const Value& x, int axis, int64_t multiple) {
  return ir::pad(x, axis, 0, padding_to(x.size(axis), multiple), ir::constant(0.0, x.dtype()));
}

// A copy whose rows start at aligned addresses.
Value stored_aligned(const Value& x) {
  return ir::slice(ir::stored(pad_to_multiple(x, kChannels, aligned_elements(x))), kChannels, 0, x.size(-1));
}

void make_two_dimensional(Operands& operands) {
  for (Value* operand : {&operands.x, &operands.weight}) {
    *operand = ir::reshape(*operand, {operand->size(0), 1, operand->size(1), operand->size(2)});
  }
  operands.options.windows.insert(operands.options.windows.begin(), ir::Window{});
}

// With few channels, a tap would fill little of a tile. But in a padded copy of the image, the taps along a
// line follow each other in memory: so they can be one tap of more channels, in an overlapping view.
void join_taps_across(Operands& operands) {
  auto& [x, weight, options] = operands;
  const ir::Window window = std::exchange(options.windows[1], {});
  const int64_t alignment = aligned_elements(x);
  const int64_t channel_multiple = alignment / std::gcd(alignment, window.stride.offset());
  const Expr places = ir::window_count(x.size(kAcross), weight.size(kAcross), window);

  weight = pad_to_multiple(weight, kChannels, channel_multiple);
  const Expr channels = weight.size(kChannels);
  const Expr joined = weight.size(kAcross) * channels;
  weight = ir::reshape(weight, {weight.size(0), weight.size(1), 1, joined});

  x = ir::pad(x, kAcross, window.pad_before, window.pad_after, ir::constant(0.0, x.dtype()));
  x = pad_to_multiple(pad_to_multiple(x, kChannels, channel_multiple), kAcross, alignment / channel_multiple);
  const Value lines = ir::stored(ir::reshape(x, {x.size(0), x.size(1), x.size(kAcross) * channels}));
  const Shape shape{x.size(0), x.size(1), places, joined};
  const Shape at = coordinates_of(shape);
  x = ir::reindex(lines, shape, {at[0], at[1], at[kAcross] * window.stride * channels + at[kChannels]});
}

// Whether the kernel can read the weight as a matrix for each tap.
bool has_aligned_taps(const Value& weight) {
  return has_aligned_rows(
             ir::reshape(weight, {weight.size(0), weight.size(1) * weight.size(2), weight.size(3)})) &&
         ir::varies_along(weight, 0);
}

bool has_aligned_pixels(const Value& x) {
  const auto is_distinct = [&](int axis) { return x.size(axis) == 1 || ir::varies_along(x, axis); };
  return has_aligned_rows(x) && is_distinct(0) && is_distinct(1) && is_distinct(2);
}

Value fit(const Value& node, bool is_direct) {
  Operands operands{node.input(0), node.input(1), *node.as<ir::Convolution>()};
  auto& [x, weight, options] = operands;
  if (options.windows.size() == 1) {
    make_two_dimensional(operands);
  }
  if (is_direct) {
    weight = ir::permute(ir::stored(ir::permute(weight, {1, 2, 3, 0})), {3, 0, 1, 2});
  } else {
    if (options.groups == 1 && weight.size(kChannels).offset() <= kMostThinChannels &&
        weight.size(kAcross) != 1 && options.windows[1].dilation == 1) {
      join_taps_across(operands);
    }
    weight = has_aligned_taps(weight) ? weight : stored_aligned(weight);
  }

  const Value sums = ir::convolution(has_aligned_pixels(x) ? x : stored_aligned(x), weight, {}, options);
  const Value biased =
      node->inputs.size() > 2 ? ir::convert(ir::widen(sums) + ir::widen(node.input(2)), node.dtype()) : sums;
  return ir::reshape(biased, node.shape());
}

}  // namespace

ir::Graph fit_convolutions(const ir::Graph& graph, const Capabilities& capabilities) {
  return ir::rewrite(graph, [&](const Value& node, const Value&) {
    return node.as<ir::Convolution>() != nullptr ? fit(node, capabilities.convolves_directly(node)) : node;
  });
}

}  // namespace castiron
