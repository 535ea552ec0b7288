// For src/cuda/kernels/direct_convolution.cuh.
#include <algorithm>

#include "cuda/compiler/convolution_kernels.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/matmul_config.h"
#include "ir/index_analysis.h"

namespace castiron::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kMostPlacesAcross = 8;
constexpr int64_t kMostPlacesDown = 2;

using Problem = ConvolutionProblem;

// How many positions of x a patch of so many places reads.
int64_t reads(const SlidingAxis& axis, int64_t places) {
  return std::min((places - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1, places * axis.taps);
}

bool is_depthwise(const Problem& problem) {
  return problem.group_filters == 1 && problem.group_channels == 1;
}

/// What one thread sums.
struct Patch {
  int64_t down = 1;
  int64_t across = 1;
  int lanes = 1;
  int loaded_channels = 1;
};

int64_t products_in_line(const Problem& problem, const Patch& patch) {
  return problem.across.taps * (is_depthwise(problem) ? 1 : patch.loaded_channels);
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
  const double loads = real(reads(problem.down, patch.down) * reads(problem.across, patch.across)) * pixel;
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
             reads(problem.across, patch.across) * patch.loaded_channels <=
         kMostRegisters;
}

Patch choose_patch(const Problem& problem) {
  constexpr int kMostLoadedChannels = 4;
  const int most_lanes = lanes_for(is_depthwise(problem) ? problem.filters : problem.group_filters,
                                   kTensorAlignment / problem.element_bytes);
  const int64_t most_down = problem.down.dilation == 1 ? kMostPlacesDown : 1;
  Patch best;
  for (int lanes = most_lanes; lanes > 0; lanes /= 2) {
    const int loaded = is_depthwise(problem) ? lanes : lanes_for(problem.group_channels, kMostLoadedChannels);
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

}  // namespace

bool suits_direct_convolution(const ir::Value& convolution) {
  constexpr int64_t kMostReach = 64;
  // From these on, a matmul is faster: on tensor cores, or in float32 over unfolded windows.
  constexpr int64_t kManyHalfChannels = 16;
  constexpr int64_t kManyFloatChannels = 64;
  const ir::Convolution& options = *convolution.as<ir::Convolution>();
  const ir::Value& weight = convolution.input(1);
  if (!has_fixed_windows(convolution) || compute_type(weight.dtype()) != DType::Float32 ||
      !provably_less_equal((weight.size(-2) - 1) * options.windows.back().dilation, kMostReach)) {
    return false;
  }
  const int64_t channels = weight.size(-1).offset();
  if (options.groups == 1) {
    return !is_half(weight.dtype()) && channels < kManyFloatChannels && !is_pointwise(convolution) &&
           !has_thin_patches(convolution);
  }
  if (channels == 1) {
    // A plain loop reads channels-first images in place, which this kernel would have to transpose twice.
    const std::optional<ir::Strided> x = ir::as_strided(convolution.input(0));
    return x && x->strides.back() == 1;
  }
  return channels < (suits_warp_convolution(convolution) ? kManyHalfChannels : kManyFloatChannels);
}

GeneratedStep generate_direct_convolution(const Group& group, const Schedule& schedule) {
  // Unrolled, the loads of several lines overlap.
  constexpr int64_t kMostUnrolledProducts = 600;
  const ir::Value& convolution = group.anchor;
  const Problem problem = convolution_problem(convolution, schedule);
  const Patch patch = choose_patch(problem);
  const int64_t products =
      problem.down.taps * products_in_line(problem, patch) * patch.down * patch.across * patch.lanes;
  const int64_t unrolled_lines = products <= kMostUnrolledProducts ? reads(problem.down, patch.down) : 1;

  KernelFrame frame;
  frame.definitions = constant_line("kPlacesDown", patch.down) +
                      constant_line("kPlacesAcross", patch.across) +
                      constant_line("kIsDepthwise", is_depthwise(problem)) +
                      constant_line("kLoadedChannels", patch.loaded_channels) +
                      constant_line("kUnrolledLines", unrolled_lines);
  const Expr patches = convolution.size(0) * ceil_div(convolution.size(1), patch.down) *
                       ceil_div(convolution.size(2), patch.across);
  frame.threads = kThreads;
  frame.blocks = ceil_div(patches * (problem.filters / patch.lanes), kThreads);
  return assemble_convolution(frame, "direct_convolution", patch.lanes, group, schedule);
}

}  // namespace castiron::cuda
