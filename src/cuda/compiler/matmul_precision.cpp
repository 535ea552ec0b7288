// cuBLAS and cuDNN keep small and thin products exact even where TF32 is allowed, and we must be as accurate.
#include "cuda/compiler/matmul_precision.h"

namespace castiron::cuda {
namespace {

// Where cuDNN 9 always chose TF32 on an H100, at any size and in either layout. With fewer channels its
// choice follows no simple rule, and it keeps even the large patches of a vision transformer exact.
bool has_many_channels(const ir::Value& convolution) {
  constexpr int64_t kFewestChannels = 64;
  constexpr int64_t kFewestFilters = 16;
  const ir::Convolution& options = *convolution.as<ir::Convolution>();
  const ir::Value& weight = convolution.input(1);
  return options.groups == 1 && !options.transposed && options.windows.size() <= 2 &&
         provably_less_equal(kFewestFilters, weight.size(0)) &&
         provably_less_equal(kFewestChannels, weight.size(-1));
}

bool is_thin(const ir::Value& matmul) {
  constexpr int64_t kShortestSide = 32;
  return provably_less(min(min(matmul.size(1), matmul.size(2)), matmul.input(0).size(2)), kShortestSide);
}

}  // namespace

bool allows_tf32(Tf32 flags, const ir::Value& product) {
  if (product.input(0).dtype() != DType::Float32) {
    return false;
  }
  if (const auto* matmul = product.as<ir::Matmul>()) {
    return matmul->allows_tf32.value_or(flags.matmuls);
  }
  return flags.convolutions && has_many_channels(product);
}

bool suits_tensor_cores(Tf32 flags, const ir::Value& product) {
  const bool is_left_to_cublas = product.as<ir::Matmul>() != nullptr && is_thin(product);
  return is_half(product.input(0).dtype()) || (allows_tf32(flags, product) && !is_left_to_cublas);
}

}  // namespace castiron::cuda
