// Matrix products. Operands keep their dtype: the primitive accumulates in float32 or wider.
#include "import/aten/matmuls.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

Shape leading_axes(const Value& x, int trailing) {
  return {x.shape().begin(), x.shape().end() - trailing};
}

void check_dtypes(const Value& a, const Value& b) {
  if (a.dtype() != b.dtype()) {
    fail("its operands must have the same dtype, but are {} and {}", name_of(a.dtype()), name_of(b.dtype()));
  }
  if (is_complex(a.dtype()) || a.dtype() == DType::Bool) {
    fail("Castiron does not multiply matrices of {}", name_of(a.dtype()));
  }
}

/// a[..., m, k] and b[..., k, n], whose leading axes broadcast.
Value batched_product(const Value& a, const Value& b, DType dtype, Sizes& sizes) {
  check_dtypes(a, b);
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

Lowering matmul_with(std::string_view right) {
  return [right](const Call& call) {
    const Value left = call.value("self");
    return matmul(left, call.value(right), call.dtype("out_dtype").value_or(left.dtype()), call.sizes());
  };
}

/// beta * addend + alpha * product, in the product's dtype. A `beta` of 0 ignores the addend, NaN included.
Value add_scaled(const Call& call, const Value& addend, const Value& product) {
  Value result = scaled(call, "alpha", product);
  if (call.has("beta") && call.is_constant("beta") && call.real("beta") == 0) {
    return result;
  }
  const Value aligned = ir::convert(call.sizes().align(addend, result.shape()), result.dtype());
  return result + scaled(call, "beta", aligned);
}

/// beta * addend + alpha * (a @ b), rounded once.
Value add_product(const Call& call, const Value& addend, const Value& a, const Value& b) {
  const DType dtype = call.dtype("out_dtype").value_or(a.dtype());
  const auto is_one = [&](std::string_view factor) {
    return !call.has(factor) || (call.is_constant(factor) && call.real(factor) == 1);
  };
  const bool is_bias = b.rank() == 2 && addend.shape() == Shape{b.size(1)} && addend.dtype() == dtype;
  if (is_bias && is_one("alpha") && is_one("beta")) {
    return project(a, ir::transpose(b, 0, 1), addend, dtype, call.sizes());
  }
  return ir::convert(add_scaled(call, addend, matmul(a, b, compute_type(dtype), call.sizes())), dtype);
}

Lowering add_product_of(std::string_view left, std::string_view right) {
  return [left, right](const Call& call) {
    return add_product(call, call.value("self"), call.value(left), call.value(right));
  };
}

/// The sum of a batch of products is one product, with the batch joined to the depth.
Value add_summed_products(const Call& call) {
  const Value a = call.value("batch1");
  const Value given = call.value("batch2");
  require_rank("each batch", std::min(a.rank(), given.rank()), 3);
  const Value b = call.sizes().conform(given, {a.size(0), a.size(2), given.size(2)});
  const Expr depth = a.size(0) * a.size(2);
  return add_product(call, call.value("self"), ir::reshape(ir::transpose(a, 0, 1), {a.size(1), depth}),
                     ir::reshape(b, {depth, b.size(2)}));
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

Operand as_column(const Value& vector) {
  return {ir::reshape(vector, {element_count(vector.shape()), 1})};
}

Value outer(const Call& call) {
  const Promoted operands =
      promote({as_column(call.value("self")), call.operand("vec2")}, Promotion::Arithmetic, call.sizes());
  return operands.result(operands.values[0] * operands.values[1]);
}

Value add_outer(const Call& call) {
  const Operand addend{at_least_1d(call.value("self"))};
  const Promoted operands = promote({addend, as_column(call.value("vec1")), call.operand("vec2")},
                                    Promotion::Arithmetic, call.sizes());
  return operands.result(add_scaled(call, operands.values[0], operands.values[1] * operands.values[2]));
}

/// Multiplies `matrices`, in the order that takes the fewest operations at the example's sizes.
Value chain_product(std::vector<Value> matrices, Sizes& sizes) {
  const auto extent = [&](const Value& x, int axis, bool is_vector) {
    return is_vector ? 1.0 : static_cast<double>(sizes.example(x.size(axis)));
  };
  struct Chain {
    Value product;
    double cost = 0;
  };
  // best[length - 1][first] is for matrices [first, first + length).
  std::vector<std::vector<Chain>> best(matrices.size());
  for (const Value& matrix : matrices) {
    require_rank("each operand", matrix.rank(), 1);
    best[0].push_back({matrix});
  }
  for (size_t length = 2; length <= matrices.size(); ++length) {
    for (size_t first = 0; first + length <= matrices.size(); ++first) {
      Chain chosen{.product = {}, .cost = kInfinity};
      for (size_t cut = 1; cut < length; ++cut) {
        const auto& [a, cost_of_a] = best[cut - 1][first];
        const auto& [b, cost_of_b] = best[length - cut - 1][first + cut];
        const double cost = cost_of_a + cost_of_b +
                            extent(a, 0, a.rank() == 1) * extent(b, 0, false) * extent(b, -1, b.rank() == 1);
        if (cost < chosen.cost) {
          chosen = {matmul(a, b, a.dtype(), sizes), cost};
        }
      }
      best[length - 1].push_back(chosen);
    }
  }
  return best.back().front().product;
}

Lowering chain_of(std::string_view name) {
  return [name](const Call& call) {
    const std::vector<Value> matrices = call.values(name);
    if (matrices.empty() || !std::ranges::all_of(matrices, [](const Value& x) { return bool(x); })) {
      fail("'{}' must be a list of tensors", name);
    }
    return chain_product(matrices, call.sizes());
  };
}

/// By repeated squaring.
Value matrix_power(const Call& call) {
  Value square = call.value("self");
  require_rank("self", square.rank(), 2);
  const int64_t exponent = call.integer("n");
  if (exponent < 0) {
    fail("Castiron does not invert matrices, which a negative power needs");
  }
  const Shape at = coordinates_of(square.shape());
  const Expr on_diagonal = is_equal(at[square.rank() - 2], at.back());
  Value result = exponent == 0 ? ir::cast(ir::iota(on_diagonal, square.shape()), square.dtype()) : Value();
  for (int64_t bits = exponent; bits > 0; bits /= 2) {
    if (bits % 2 == 1) {
      result = result ? matmul(result, square, square.dtype(), call.sizes()) : square;
    }
    square = matmul(square, square, square.dtype(), call.sizes());
  }
  return result;
}

}  // namespace

Value project(const Value& x, const Value& weight, const Value& bias, DType dtype, Sizes& sizes) {
  check_dtypes(x, weight);
  require_rank("each operand", x.rank(), 1);
  require_rank("the weight", weight.rank(), 2);
  const Shape leading = leading_axes(x, 1);
  const Expr& outputs = weight.size(0);
  const Expr& depth = weight.size(1);
  const Value rows = ir::reshape(sizes.conform(x, splice(x.shape(), x.rank() - 1, 1, {depth})),
                                 {1, element_count(leading), depth});
  const Value addend = bias ? ir::convert(sizes.conform(bias, {outputs}), dtype) : bias;
  const Value product = ir::matmul(rows, ir::reshape(weight, {1, outputs, depth}), addend, dtype);
  return ir::reshape(product, splice(x.shape(), x.rank() - 1, 1, {outputs}));
}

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

void define_matmuls(Operators& ops) {
  ops.define({"linear"}, linear);
  ops.define({"matmul", "linalg_matmul"}, matmul_with("other"));
  ops.define({"mm", "mm.dtype", "bmm", "bmm.dtype"}, matmul_with("mat2"));
  ops.define({"mv"}, matmul_with("vec"));
  ops.define({"dot"}, matmul_with("tensor"));
  ops.define({"vdot"}, matmul_with("other"));
  ops.define({"addmm", "addmm.dtype"}, add_product_of("mat1", "mat2"));
  ops.define({"addmv"}, add_product_of("mat", "vec"));
  ops.define({"baddbmm", "baddbmm.dtype"}, add_product_of("batch1", "batch2"));
  ops.define({"addbmm"}, add_summed_products);
  ops.define({"outer", "ger"}, outer);
  ops.define({"addr"}, add_outer);
  ops.define({"linalg_multi_dot"}, chain_of("tensors"));
  ops.define({"chain_matmul"}, chain_of("matrices"));
  ops.define({"matrix_power", "linalg_matrix_power"}, matrix_power);
  define_narrow_matmuls(ops);
}

}  // namespace castiron::aten
