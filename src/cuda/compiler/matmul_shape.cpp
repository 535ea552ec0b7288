#include "cuda/compiler/matmul_shape.h"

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

}  // namespace castiron::cuda
