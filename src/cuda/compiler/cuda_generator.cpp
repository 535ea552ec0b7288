#include "cuda/compiler/cuda_generator.h"

#include "base/error.h"
#include "base/switches.h"
#include "codegen/row_operation.h"
#include "cuda/compiler/convolution_kernels.h"
#include "cuda/compiler/grouped_kernel.h"
#include "cuda/compiler/matmul_precision.h"
#include "cuda/compiler/matmul_tiles.h"
#include "cuda/compiler/routine_kernel.h"
#include "runtime/targets.h"

namespace castiron::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

void check_architecture(const std::string& architecture) {
  const std::optional<GpuArchitecture> parsed = parse_gpu_architecture(architecture);
  if (!parsed || parsed->number < kOldestArchitecture) {
    fail(
        "unknown target '{0}'. Use cpu, cuda, a GPU architecture from sm_{1} on, such as sm_90, or "
        "compute_{1} for PTX.",
        architecture, kOldestArchitecture);
  }
}

// Whether, as a matmul, it is left to the sm_90 kernel.
bool is_hoppers(const ir::Value& convolution, bool tuned) {
  return tuned && convolution.as<ir::Convolution>()->groups == 1;
}

GeneratedStep generate_convolution(const Group& group, const Schedule& schedule, bool tuned) {
  if (suits_direct_convolution(group.anchor)) {
    return generate_direct_convolution(group, schedule);
  }
  return is_hoppers(group.anchor, tuned) ? generate_matmul(group, schedule)
                                         : generate_warp_convolution(group, schedule);
}

GeneratedStep generate(const Group& group, const Schedule& schedule, bool tuned) {
  if (is_routine(group)) {
    return generate_routine(group, schedule, tuned);
  }
  if (!group.anchor || group.base) {
    return generate_loop(group, schedule);
  }
  if (group.anchor.as<ir::GroupedMatmul>() != nullptr) {
    return generate_grouped_matmul(group, schedule);
  }
  if (group.anchor.as<ir::Convolution>() != nullptr) {
    return generate_convolution(group, schedule, tuned);
  }
  if (is_row_operation(group)) {
    return generate_row_operation(group, schedule);
  }
  return group.anchor.as<ir::Attention>() == nullptr ? generate_matmul(group, schedule)
                                                     : generate_attention(group, schedule, tuned);
}

}  // namespace

Generator make_generator(const std::string& architecture, bool portable, Tf32 tf32) {
  check_architecture(architecture);
  const bool tuned = architecture == "sm_90" && !portable;

  Generator generator;
  generator.target = {Target::Device::Cuda, architecture};
  Capabilities& capabilities = generator.capabilities;
  capabilities.library_matmul_dtypes = {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64};
  capabilities.scatters_in_parallel = true;
  capabilities.fuses_grouped_matmuls = true;
  capabilities.allows_tf32 = [tf32](const ir::Value& product) { return allows_tf32(tf32, product); };
  if (tuned && enabled("fused-matmul")) {
    capabilities.fuses_matmul = [tf32](const ir::Value& matmul) {
      return suits_tensor_cores(tf32, matmul) && can_fuse_matmul(matmul);
    };
    capabilities.matmul_splits = choose_splits;
  }
  if (enabled("fused-convolution")) {
    capabilities.convolves_directly = suits_direct_convolution;
    capabilities.fuses_convolution = [tf32, tuned](const ir::Value& convolution) {
      const bool suits_matmul = is_hoppers(convolution, tuned) ? suits_tensor_cores(tf32, convolution) &&
                                                                     can_fuse_convolution(convolution)
                                                               : suits_warp_convolution(convolution);
      return suits_matmul || suits_direct_convolution(convolution);
    };
  }
  if (enabled("tuned-routines")) {
    capabilities.recast_routine = [tuned](const ir::Value& result) { return recast_routine(result, tuned); };
  }
  if (enabled("fused-attention")) {
    capabilities.fuses_attention = can_fuse_attention;
  }
  generator.generate = [tuned](const Group& group, const Schedule& schedule) {
    return generate(group, schedule, tuned);
  };
  generator.build = [tuned](std::vector<KernelSource> sources, Program& program,
                            const BuildOptions& options) {
    build_modules(std::move(sources), program, tuned, options);
  };
  return generator;
}

}  // namespace castiron::cuda
