// Matrix products. Operands keep their dtype: the primitive accumulates in float32 or wider.
#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

Shape leading_axes(const Value& x, int trailing) {
  return {x.shape().begin(), x.shape().end() - trailing};
}

void check_same_dtype(const Value& a, const Value& b) {
  if (a.dtype() != b.dtype()) {
    fail("its operands must have the same dtype, but are {} and {}", name_of(a.dtype()), name_of(b.dtype()));
  }
}

/// x[..., k] and weight[n, k] give [..., n]: one matmul over all the leading axes.
Value project(const Value& x, const Value& weight, const Value& bias, DType dtype, Sizes& sizes) {
  check_same_dtype(x, weight);
  const Shape leading = leading_axes(x, 1);
  const Expr& outputs = weight.size(0);
  const Expr& depth = weight.size(1);
  const Value rows = ir::reshape(sizes.conform(x, splice(x.shape(), x.rank() - 1, 1, {depth})),
                                 {1, element_count(leading), depth});
  const Value product = ir::matmul(rows, ir::reshape(weight, {1, outputs, depth}), bias, dtype);
  return ir::reshape(product, splice(x.shape(), x.rank() - 1, 1, {outputs}));
}

/// a[..., m, k] and b[..., k, n], whose leading axes broadcast.
Value batched_product(const Value& a, const Value& b, DType dtype, Sizes& sizes) {
  check_same_dtype(a, b);
  const Shape batch = sizes.broadcast_shapes(leading_axes(a, 2), leading_axes(b, 2));
  const auto batch_of = [&](const Shape& matrix) { return splice(matrix, 0, 0, batch); };
  const Expr& depth = a.size(-1);
  sizes.require_equal(depth, b.size(-2));
  const auto stacked = [&](const Value& x) {
    return ir::reshape(sizes.broadcast(x, batch_of({x.size(-2), depth})),
                       {element_count(batch), x.size(-2), depth});
  };
  const Value product =
      ir::matmul(stacked(a), stacked(ir::transpose(b, b.rank() - 2, b.rank() - 1)), {}, dtype);
  return ir::reshape(product, batch_of({a.size(-2), b.size(-1)}));
}

/// torch.matmul, giving `dtype`. A 1-d operand is a row on the left and a column on the right.
Value matmul(const Value& a, const Value& b, DType dtype, Sizes& sizes) {
  require_rank("each operand", std::min(a.rank(), b.rank()), 1);
  if (b.rank() == 1) {
    return ir::reshape(project(a, ir::reshape(b, {1, b.size(0)}), {}, dtype, sizes), leading_axes(a, 1));
  }
  if (b.rank() == 2) {
    return project(a, ir::transpose(b, 0, 1), {}, dtype, sizes);
  }
  if (a.rank() == 1) {
    const Value product = batched_product(ir::reshape(a, {1, a.size(0)}), b, dtype, sizes);
    return ir::reshape(product, splice(product.shape(), product.rank() - 2, 1, {}));
  }
  return batched_product(a, b, dtype, sizes);
}

Lowering matmul_with(std::string_view right) {
  return [right](const Call& call) {
    const Value left = call.value("self");
    return matmul(left, call.value(right), left.dtype(), call.sizes());
  };
}

/// beta * addend + alpha * (a @ b), rounded once. A `beta` of 0 ignores the addend, NaN included.
Value add_product(const Call& call, const Value& addend, const Value& a, const Value& b) {
  Sizes& sizes = call.sizes();
  const bool is_bias = b.rank() == 2 && addend.shape() == Shape{b.size(1)} && addend.dtype() == a.dtype();
  if (is_bias && call.real("alpha", 1) == 1 && call.real("beta", 1) == 1) {
    require_rank("each operand", a.rank(), 1);
    return project(a, ir::transpose(b, 0, 1), addend, a.dtype(), sizes);
  }
  Value result = scaled(call, "alpha", matmul(a, b, compute_type(a.dtype()), sizes));
  if (call.real("beta", 1) != 0) {
    result = result + scaled(call, "beta", ir::convert(sizes.align(addend, result.shape()), result.dtype()));
  }
  return ir::convert(result, a.dtype());
}

Lowering add_product_of(std::string_view left, std::string_view right) {
  return [left, right](const Call& call) {
    return add_product(call, call.value("self"), call.value(left), call.value(right));
  };
}

Value linear(const Call& call) {
  const Value x = call.value("input");
  const Value weight = call.value("weight");
  const Value transposed = weight.rank() == 2 ? ir::transpose(weight, 0, 1) : weight;
  if (call.has("bias")) {
    return add_product(call, call.value("bias"), x, transposed);
  }
  return matmul(x, transposed, x.dtype(), call.sizes());
}

Value outer(const Call& call) {
  const Value left = call.value("self");
  const Value column = ir::reshape(left, {element_count(left.shape()), 1});
  const Promoted operands = promote({{column}, call.operand("vec2")}, Promotion::Arithmetic, call.sizes());
  return operands.result(operands.values[0] * operands.values[1]);
}

}  // namespace

void define_matmuls(Operators& ops) {
  ops.define({"linear"}, linear);
  ops.define({"matmul", "linalg_matmul"}, matmul_with("other"));
  ops.define({"mm", "bmm"}, matmul_with("mat2"));
  ops.define({"mv"}, matmul_with("vec"));
  ops.define({"dot"}, matmul_with("tensor"));
  ops.define({"addmm"}, add_product_of("mat1", "mat2"));
  ops.define({"addmv"}, add_product_of("mat", "vec"));
  ops.define({"baddbmm"}, add_product_of("batch1", "batch2"));
  ops.define({"outer"}, outer);
}

}  // namespace castiron::aten
