// cuBLAS and cuDNN keep small and thin products exact even where TF32 is allowed, and we must be as accurate.
#include "cuda/compiler/matmul_precision.h"

namespace castiron::cuda {
namespace {

// Where cuDNN 9 always chose TF32 on an H100, in either layout.
bool is_large_convolution(const ir::Value& convolution) {
  constexpr int64_t kManyChannels = 64;
  constexpr int64_t kFewestFilters = 16;
  constexpr int64_t kFewestTerms = 128;
  constexpr int64_t kManyMultiplications = int64_t{1} << 28;
  const ir::Value& weight = convolution.input(1);
  const int64_t terms = range_of(element_count(std::span(weight.shape()).subspan(1))).upper;
  const bool is_long = terms >= kFewestTerms &&
                       !provably_less(element_count(convolution.shape()), kManyMultiplications / terms);
  return !provably_less(weight.size(0), kFewestFilters) &&
         (is_long || !provably_less(weight.size(-1), kManyChannels));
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
  return flags.convolutions && is_large_convolution(product);
}

bool suits_tensor_cores(Tf32 flags, const ir::Value& product) {
  const bool is_left_to_cublas = product.as<ir::Matmul>() != nullptr && is_thin(product);
  return is_half(product.input(0).dtype()) || (allows_tf32(flags, product) && !is_left_to_cublas);
}

}  // namespace castiron::cuda
