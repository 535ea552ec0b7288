#include "cuda/compiler/matmul_shape.h"

#include <algorithm>

#include "ir/builder.h"

namespace castiron::cuda {

MatmulShape shape_of(const ir::Value& product, bool pairs_columns) {
  const int parts = pairs_columns ? 2 : 1;
  const Expr n = floor_div(product.size(-1), parts);
  const Expr& k = product.input(0).size(-1);
  const int element_bytes = size_of(product.input(0).dtype());
  if (product.as<ir::Convolution>() == nullptr) {
    return {product.size(0), product.size(1), n, k, 1, parts, element_bytes};
  }
  const Expr pixels = product.size(0) * product.size(1) * product.size(2);
  return {1, pixels, n, k, matrices_of_b(product).size(0).offset(), parts, element_bytes};
}

ir::Value matrices_of_b(const ir::Value& product) {
  const ir::Value& b = product.input(1);
  if (product.as<ir::Matmul>() != nullptr) {
    return b;
  }
  return ir::transpose(ir::reshape(b, {b.size(0), b.size(1) * b.size(2), b.size(3)}), 0, 1);
}

bool is_pointwise(const ir::Value& convolution) {
  const ir::Value& weight = convolution.input(1);
  return element_count(weight.shape()) == weight.size(0) * weight.size(-1) &&
         std::ranges::all_of(convolution.as<ir::Convolution>()->windows,
                             [](const ir::Window& window) { return window == ir::Window{}; });
}

bool has_thin_patches(const ir::Value& convolution) {
  constexpr int64_t kFewestBytes = 64;
  const ir::Value& weight = convolution.input(1);
  const std::vector<ir::Window>& windows = convolution.as<ir::Convolution>()->windows;
  for (int axis = 0; axis < std::ssize(windows); ++axis) {
    if (!provably_less_equal(weight.size(1 + axis), windows[axis].stride)) {
      return false;
    }
  }
  return provably_less(weight.size(-1) * size_of(weight.dtype()), kFewestBytes);
}

}  // namespace castiron::cuda
