#include "cuda/compiler/direct_convolution.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_config.h"
#include "cuda/compiler/matmul_epilogue.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kMostPlacesAcross = 8;
constexpr int64_t kMostPlacesDown = 2;

struct Axis {
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  int64_t typical_places;  ///< Of the result.

  /// How many positions of x a patch of so many places reads.
  int64_t reads(int64_t places) const {
    return std::min((places - 1) * stride + (taps - 1) * dilation + 1, places * taps);
  }
};

struct Problem {
  Axis down;
  Axis across;
  int64_t typical_images;
  int64_t filters;
  int64_t group_filters;
  int64_t group_channels;
  int element_bytes;

  bool is_depthwise() const { return group_filters == 1 && group_channels == 1; }
};

/// What one thread sums.
struct Patch {
  int64_t down = 1;
  int64_t across = 1;
  int lanes = 1;
  int loaded_channels = 1;
};

Problem problem_of(const ir::Value& convolution, std::span<const int64_t> sizes) {
  const ir::Convolution& options = *convolution.as<ir::Convolution>();
  const ir::Value& weight = convolution.input(1);
  const auto typical = [&](int axis) {
    return std::max<int64_t>(evaluate(convolution.size(axis), sizes), 1);
  };
  const auto axis_at = [&](int axis) {
    const ir::Window& window = options.windows[axis - 1];
    return Axis{weight.size(axis).offset(), window.stride.offset(), window.dilation.offset(),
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

int64_t products_in_line(const Problem& problem, const Patch& patch) {
  return problem.across.taps * (problem.is_depthwise() ? 1 : patch.loaded_channels);
}

// In instructions of one thread, times how many threads each core has to run. A load is charged for the share
// of the cache's bandwidth that it takes, and a thread's instructions for being unable to fill a core alone.
double cost_of(const Problem& problem, const Patch& patch) {
  constexpr double kLoadInstructions = 12;
  constexpr double kLoadedByteInstructions = 2;
  constexpr double kSetUpInstructions = 80;
  constexpr double kFinishInstructions = 12;
  constexpr double kCores = 128 * kMultiprocessors;
  constexpr double kFewestThreadsOnCore = 2;
  const auto real = [](int64_t count) { return static_cast<double>(count); };

  const double pixel =
      kLoadInstructions + patch.loaded_channels * (1 + kLoadedByteInstructions * problem.element_bytes);
  const double loads = real(problem.down.reads(patch.down) * problem.across.reads(patch.across)) * pixel;
  const double products = real(patch.down * problem.down.taps * products_in_line(problem, patch)) *
                          (kLoadInstructions + real(patch.lanes * (1 + patch.across)));
  const double thread =
      kSetUpInstructions + real(patch.down * patch.across * patch.lanes) * kFinishInstructions +
      real(std::max<int64_t>(problem.group_channels / patch.loaded_channels, 1)) * (loads + products);
  const int64_t threads = problem.typical_images * parts_of(problem.down.typical_places, patch.down) *
                          parts_of(problem.across.typical_places, patch.across) *
                          (problem.filters / patch.lanes);
  return thread * (real(threads) / kCores + kFewestThreadsOnCore);
}

bool fits_registers(const Problem& problem, const Patch& patch) {
  constexpr int64_t kMostRegisters = 104;
  return patch.down * patch.across * patch.lanes +
             problem.across.reads(patch.across) * patch.loaded_channels <=
         kMostRegisters;
}

Patch choose_patch(const Problem& problem) {
  constexpr int kMostLoadedChannels = 4;
  const int most_lanes = lanes_for(problem.is_depthwise() ? problem.filters : problem.group_filters,
                                   kTensorAlignment / problem.element_bytes);
  const int64_t most_down = problem.down.dilation == 1 ? kMostPlacesDown : 1;
  Patch best;
  for (int lanes = most_lanes; lanes > 0; lanes /= 2) {
    const int loaded =
        problem.is_depthwise() ? lanes : lanes_for(problem.group_channels, kMostLoadedChannels);
    for (int64_t down = 1; down <= most_down; ++down) {
      for (int64_t across = 1; across <= kMostPlacesAcross; ++across) {
        const Patch patch{down, across, lanes, loaded};
        if (fits_registers(problem, patch) && cost_of(problem, patch) < cost_of(problem, best)) {
          best = patch;
        }
      }
    }
  }
  return best;
}

std::string config(const Problem& problem, const Patch& patch, DType dtype) {
  // Unrolled, the loads of several lines overlap.
  constexpr int64_t kMostUnrolledProducts = 600;
  const int64_t products =
      problem.down.taps * products_in_line(problem, patch) * patch.down * patch.across * patch.lanes;
  const auto axis_config = [](const Axis& axis, int64_t places) {
    return fmt::format("DirectAxis<{}, {}, {}, {}, {}>", axis.taps, axis.stride, axis.dilation,
                       axis.pad_before, places);
  };

  std::string text = fmt::format(
      "struct Config {{\nusing Element = {};\nusing Down = {};\nusing Across = {};\n", storage_type(dtype),
      axis_config(problem.down, patch.down), axis_config(problem.across, patch.across));
  text += constant_line("kFilters", problem.filters);
  text += constant_line("kGroupFilters", problem.group_filters);
  text += constant_line("kGroupChannels", problem.group_channels);
  text += constant_line("kLanes", patch.lanes);
  text += constant_line("kIsDepthwise", problem.is_depthwise());
  text += constant_line("kLoadedChannels", patch.loaded_channels);
  text +=
      constant_line("kUnrolledLines", products <= kMostUnrolledProducts ? problem.down.reads(patch.down) : 1);
  return text + "};\n";
}

std::string print_images(const View& x, BodyPrinter& printer) {
  // Addresses are worked out for the padding too, but that is short.
  printer.note_range(x.offset + x.shape[0] * x.strides[0] + x.shape[1] * x.strides[1] +
                     x.shape[2] * x.strides[2]);
  std::string text = fmt::format("Images<Config::Element, Index>{{x + ({})", printer.index(x.offset));
  for (const Expr& size : {x.shape[0], x.shape[1], x.shape[2], x.strides[0], x.strides[1], x.strides[2]}) {
    text += fmt::format(", Index({})", printer.index(size));
  }
  return text + "}";
}

}  // namespace

bool suits_direct_convolution(const ir::Value& convolution) {
  constexpr int64_t kMostGroupChannels = 32;
  constexpr int64_t kMostReach = 64;
  const ir::Convolution& options = *convolution.as<ir::Convolution>();
  const ir::Value& weight = convolution.input(1);
  if (options.groups == 1 || options.windows.size() > 2 || !is_static(weight.shape()) ||
      compute_type(weight.dtype()) != DType::Float32) {
    return false;
  }
  for (int axis = 0; axis < std::ssize(options.windows); ++axis) {
    const ir::Window& window = options.windows[axis];
    const Expr reach = (weight.size(1 + axis) - 1) * window.dilation;
    const bool is_short = std::ranges::all_of(
        Shape{reach, window.stride, window.pad_before},
        [](const Expr& each) { return each.constant() && std::abs(each.offset()) <= kMostReach; });
    if (!is_short) {
      return false;
    }
  }
  // A plain loop reads channels-first images in place, which this kernel would have to transpose twice.
  const std::optional<ir::Strided> x = ir::as_strided(convolution.input(0));
  const int64_t channels = weight.size(-1).offset();
  return channels == 1 ? x && x->strides.back() == 1 : channels <= kMostGroupChannels;
}

GeneratedStep generate_direct_convolution(const Group& group, const Schedule& schedule) {
  const ir::Value& convolution = group.anchor;
  const Problem problem = problem_of(convolution, schedule.typical_sizes);
  const Patch patch = choose_patch(problem);
  const View x = schedule.view_of(convolution.input(0));
  const View weight = schedule.view_of(convolution.input(1));
  const Body body = lower_epilogue(group, schedule, patch.lanes);
  BodyPrinter printer(body, epilogue_variables());

  KernelFrame frame;
  frame.kind = "convolution";
  frame.header = "direct_convolution.cuh";
  frame.definitions = config(problem, patch, x.dtype);
  frame.parameters = "const Config::Element* x, const Config::Element* weights, ";
  frame.arguments = {x.buffer, weight.buffer};
  frame.statements = print_epilogue(printer, patch.lanes);
  frame.statements +=
      fmt::format("direct_convolution<Config>({}, weights + ({}), Index({}), Index({}), epilogue);\n",
                  print_images(x, printer), printer.index(weight.offset), printer.index(convolution.size(1)),
                  printer.index(convolution.size(2)));
  const Expr patches = convolution.size(0) * ceil_div(convolution.size(1), patch.down) *
                       ceil_div(convolution.size(2), patch.across);
  frame.threads = kThreads;
  frame.blocks = ceil_div(patches * (problem.filters / patch.lanes), kThreads);
  printer.note_range(frame.blocks * kThreads);
  printer.note_range(element_count(convolution.shape()));
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
