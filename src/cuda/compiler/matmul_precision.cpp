#include "cuda/compiler/matmul_precision.h"

namespace castiron::cuda {
namespace {

bool is_convolution(const ir::Value& product) {
  const auto* matmul = product.as<ir::Matmul>();
  return matmul == nullptr || matmul->convolves;
}

// cuBLAS and cuDNN keep small and thin products exact even where TF32 is allowed, and we must be as accurate.
bool is_large(const ir::Value& product) {
  constexpr int64_t kShortestSide = 32;
  constexpr int64_t kFewestMultiplications = int64_t{1} << 23;
  const std::span<const Expr> shape = product.shape();
  const ir::Value& b = product.input(1);
  const bool is_matmul = product.as<ir::Matmul>() != nullptr;
  const Expr rows = is_matmul ? shape[1] : element_count(shape.first(shape.size() - 1));
  const Expr terms = is_matmul ? b.size(2) : element_count(std::span(b.shape()).subspan(1));
  return !provably_less(min(min(rows, shape.back()), terms), kShortestSide) &&
         !provably_less(element_count(shape), ceil_div(Expr(kFewestMultiplications), max(terms, 1)));
}

}  // namespace

bool allows_tf32(Tf32 flags, const ir::Value& product) {
  return product.input(0).dtype() == DType::Float32 &&
         (is_convolution(product) ? flags.convolutions && is_large(product) : flags.matmuls);
}

bool suits_tensor_cores(Tf32 flags, const ir::Value& product) {
  return is_half(product.input(0).dtype()) || (allows_tf32(flags, product) && is_large(product));
}

}  // namespace castiron::cuda
