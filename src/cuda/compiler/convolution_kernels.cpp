#include "cuda/compiler/convolution_kernels.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/matmul_config.h"
#include "cuda/compiler/matmul_epilogue.h"

namespace castiron::cuda {
namespace {

std::string axis_type(const SlidingAxis& axis) {
  return fmt::format("SlidingAxis<{}, {}, {}, {}>", axis.taps, axis.stride, axis.dilation, axis.pad_before);
}

std::string print_images(const View& x, BodyPrinter& printer) {
  // Positions are worked out for the padding too, but that is short.
  printer.note_range(x.offset + x.shape[0] * x.strides[0] + x.shape[1] * x.strides[1] +
                     x.shape[2] * x.strides[2]);
  std::string text = fmt::format("Images<Config::Element, Index>{{x + ({})", printer.index(x.offset));
  for (const Expr& size : {x.shape[0], x.shape[1], x.shape[2], x.strides[0], x.strides[1], x.strides[2]}) {
    text += fmt::format(", Index({})", printer.index(size));
  }
  return text + "}";
}

}  // namespace

ConvolutionProblem convolution_problem(const ir::Value& convolution, const Schedule& schedule) {
  const ir::Convolution& options = *convolution.as<ir::Convolution>();
  const ir::Value& weight = convolution.input(1);
  const auto typical = [&](int axis) {
    return std::max<int64_t>(evaluate(convolution.size(axis), schedule.typical_sizes), 1);
  };
  const auto axis_at = [&](int axis) {
    const ir::Window& window = options.windows[axis - 1];
    return SlidingAxis{weight.size(axis).offset(), window.stride.offset(), window.dilation.offset(),
                       window.pad_before.offset(), typical(axis)};
  };
  return {.down = axis_at(1),
          .across = axis_at(2),
          .typical_images = typical(0),
          .filters = weight.size(0).offset(),
          .group_filters = weight.size(0).offset() / options.groups,
          .group_channels = weight.size(3).offset(),
          .element_bytes = size_of(weight.dtype())};
}

bool has_fixed_windows(const ir::Value& convolution) {
  const auto is_fixed = [](const ir::Window& window) {
    constexpr int64_t kLongest = 256;
    return std::ranges::all_of(
        Shape{window.stride, window.dilation, window.pad_before},
        [](const Expr& each) { return each.constant() && std::abs(each.offset()) <= kLongest; });
  };
  const std::vector<ir::Window>& windows = convolution.as<ir::Convolution>()->windows;
  return windows.size() <= 2 && is_static(convolution.input(1).shape()) &&
         std::ranges::all_of(windows, is_fixed);
}

GeneratedStep assemble_convolution(KernelFrame frame, std::string_view function, int lanes,
                                   const Group& group, const Schedule& schedule) {
  const ir::Value& convolution = group.anchor;
  const ConvolutionProblem problem = convolution_problem(convolution, schedule);
  const View x = schedule.view_of(convolution.input(0));
  const View weight = schedule.view_of(convolution.input(1));
  const Body body = lower_epilogue(group, schedule, lanes);
  BodyPrinter printer(body, epilogue_variables());

  const std::string header = fmt::format("{}.cuh", function);
  frame.kind = "convolution";
  frame.header = header;
  frame.definitions =
      fmt::format("struct Config {{\nusing Element = {};\nusing Down = {};\nusing Across = {};\n",
                  storage_type(x.dtype), axis_type(problem.down), axis_type(problem.across)) +
      constant_line("kFilters", problem.filters) + constant_line("kGroupFilters", problem.group_filters) +
      constant_line("kGroupChannels", problem.group_channels) + constant_line("kLanes", lanes) +
      frame.definitions + "};\n";
  frame.parameters = "const Config::Element* x, const Config::Element* weights, ";
  frame.arguments = {x.buffer, weight.buffer};
  frame.statements = print_epilogue(printer, lanes);
  frame.statements += fmt::format("{}<Config>({}, weights + ({}), Index({}), Index({}), epilogue);\n",
                                  function, print_images(x, printer), printer.index(weight.offset),
                                  printer.index(convolution.size(1)), printer.index(convolution.size(2)));
  printer.note_range(frame.blocks * frame.threads);
  printer.note_range(element_count(convolution.shape()));
  printer.note_range(weight.shape[0] * weight.strides[0]);
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
