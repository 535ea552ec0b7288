// Instantiates kernels/convolution.h, with the ops after the convolution as its epilogue.
#include <utility>

#include "base/error.h"
#include "base/switches.h"
#include "cpu/compiler/cpu_generator.h"
#include "ir/index_analysis.h"

namespace castiron::cpu {
namespace {

// As in the header.
constexpr int kAxes = 4;
constexpr int64_t kTilePixels = 96;

constexpr int kRow = 0;
constexpr int kColumn = 1;

struct Axis {
  Expr places = 1;
  Expr phases = 1;
  Expr stride = 1;
  Expr taps = 1;
  Expr first_tap = 0;
  Expr tap_step = 1;
  Expr pitch = 0;
};

// The batch, axes of size 1 to make up the number, and those that the windows slide along.
std::vector<Axis> axes_of(const ir::Value& convolution, const View& x) {
  const auto& options = *convolution.as<ir::Convolution>();
  std::vector<Axis> axes(kAxes - options.windows.size());
  axes[0] = {.places = convolution.size(0), .pitch = x.strides[0]};
  for (int position = 1; position < convolution.rank() - 1; ++position) {
    const ir::Window& window = options.windows[position - 1];
    axes.push_back({.places = convolution.size(position),
                    .phases = options.transposed ? window.stride : 1,
                    .stride = options.transposed ? 1 : window.stride,
                    .taps = convolution.input(1).size(position),
                    .first_tap = window.pad_before,
                    .tap_step = options.transposed ? -window.dilation : window.dilation,
                    .pitch = x.strides[position]});
  }
  return axes;
}

std::string print_list(const Shape& values, BodyPrinter& printer) {
  std::string text;
  for (const Expr& value : values) {
    text += (text.empty() ? "" : ", ") + printer.index(value);
  }
  return text;
}

Body lower_epilogue(const Group& group, const Schedule& schedule) {
  const Shape& shape = group.anchor.shape();
  const Expr row = Expr::variable(kRow, element_count(std::span(shape).first(shape.size() - 1)));
  const std::optional<Shape> coordinates = ir::invert_position(
      group.anchor_position, group.value.shape(), row * shape.back() + Expr::variable(kColumn, shape.back()));
  if (!coordinates) {
    internal_error("an epilogue does not map one-to-one onto its convolution");
  }
  return lower_group(group, schedule, {*coordinates});
}

constexpr std::string_view kItem = R"(const Convolution convolution{{{{{axes}}}, {sizes}}};
Tile<{element}> tile;
sum_tile(convolution, item, b{x} + ({offset}), b{weight}, tile);
for (Index pixel = 0; pixel < tile.pixels; ++pixel) {{
const Index row = tile.rows[pixel];
const auto* const sums = &tile.sums[pixel];
#pragma GCC ivdep
#pragma GCC unroll 1
for (Index lane = 0; lane < {lanes}; ++lane) {{
const Index column = tile.first_filter + lane;
{epilogue}}}
}}
)";

}  // namespace

bool can_fuse_convolution(const ir::Value& convolution) {
  const auto& options = *convolution.as<ir::Convolution>();
  // A tile's lanes are filters that read the same channels. A depthwise convolution has few of those.
  const bool is_depthwise = options.groups > 1 && convolution.input(1).size(-1) == 1;
  return is_float(convolution.dtype()) && options.windows.size() < kAxes && !is_depthwise &&
         enabled("fused-convolution");
}

GeneratedStep generate_convolution(const Group& group, const Schedule& schedule) {
  const ir::Value& convolution = group.anchor;
  const ir::Value& weight = convolution.input(1);
  const View x = schedule.view_of(convolution.input(0));
  const Expr groups = convolution.as<ir::Convolution>()->groups;
  const Expr filters = floor_div(weight.size(0), groups);
  const Expr& channels = weight.size(-1);

  std::vector<Axis> axes = axes_of(convolution, x);
  Expr run_length = channels;
  if (Axis& across = axes.back(); across.phases == 1 && across.tap_step * across.pitch == channels) {
    run_length = channels * std::exchange(across.taps, 1);  // The taps of a line follow each other in memory.
  }

  Body body = lower_epilogue(group, schedule);
  const int x_buffer = body.use({x.buffer, x.dtype});
  const int weight_buffer = body.use({schedule.buffers.at(ir::base_of(weight).node()), weight.dtype()});
  BodyPrinter printer(body, {"row", "column"});

  std::string axes_text;
  Expr phases = 1;
  Expr pixels_of_phase = 1;
  for (const auto& [places, axis_phases, stride, taps, first_tap, tap_step, pitch] : axes) {
    axes_text +=
        "{" + print_list({places, axis_phases, stride, taps, first_tap, tap_step, pitch}, printer) + "}, ";
    phases = phases * axis_phases;
    pixels_of_phase = pixels_of_phase * ceil_div(places, axis_phases);
  }
  const Expr blocks = ceil_div(pixels_of_phase, kTilePixels);
  const std::string statements = fmt::format(
      kItem, fmt::arg("axes", axes_text),
      fmt::arg("sizes", print_list({groups, filters, channels, run_length, blocks}, printer)),
      fmt::arg("element", storage_type(x.dtype)), fmt::arg("x", x_buffer),
      fmt::arg("offset", printer.index(x.offset)), fmt::arg("weight", weight_buffer),
      fmt::arg("lanes", provably_divisible(filters, kTileFilters) ? "kTileFilters" : "tile.filters"),
      fmt::arg("epilogue", printer.statements(body.result, {})));

  const Expr items = blocks * phases * groups * ceil_div(filters, kTileFilters);
  const Expr item_cost =
      min(pixels_of_phase, kTilePixels) * element_count(std::span(weight.shape()).subspan(1));
  GeneratedStep result = assemble("convolution", statements, printer, items, item_cost);
  result.source.text.insert(0, "#include \"cpu/kernels/convolution.h\"\n");
  return result;
}

}  // namespace castiron::cpu
