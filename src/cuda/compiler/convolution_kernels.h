// The convolution kernels that every GPU can run. On sm_90, most convolutions are matmuls instead.
#pragma once

#include <string>
#include <string_view>

#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

struct SlidingAxis {
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  int64_t typical_places;  ///< Of the result.
};

/// A convolution as `fit_convolutions` leaves it.
struct ConvolutionProblem {
  SlidingAxis down;
  SlidingAxis across;
  int64_t typical_images;
  int64_t filters;
  int64_t group_filters;
  int64_t group_channels;
  int element_bytes;
};

ConvolutionProblem convolution_problem(const ir::Value& convolution, const Schedule& schedule);

/// Whether it has at most two axes, and its weight's shape and its windows are constants.
bool has_fixed_windows(const ir::Value& convolution);

/// Completes a kernel whose header is named after `function`. `frame` has its blocks, threads and shared
/// memory, and as definitions, the constants of its own.
GeneratedStep assemble_convolution(KernelFrame frame, std::string_view function, int lanes,
                                   const Group& group, const Schedule& schedule);

/// Multiply-adds, for narrow groups and for thin float32 layers.
bool suits_direct_convolution(const ir::Value& convolution);
GeneratedStep generate_direct_convolution(const Group& group, const Schedule& schedule);

/// mma.sync, for half types.
bool suits_warp_convolution(const ir::Value& convolution);
GeneratedStep generate_warp_convolution(const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
