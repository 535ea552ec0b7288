// Complex numbers, as far as rotary embeddings use them. The graph can only move them, take them apart and
// put them together, so arithmetic is spelled out on the parts.
#include <numbers>

#include "import/aten/formulas.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

Value real(const Value& z) {
  return ir::elementwise(ScalarOp::Real, {z});
}

Value imag(const Value& z) {
  return ir::elementwise(ScalarOp::Imag, {z});
}

Value complex(const Value& real_part, const Value& imaginary_part) {
  return ir::elementwise(ScalarOp::Complex, {real_part, imaginary_part});
}

Value conjugate(const Value& z) {
  return is_complex(z.dtype()) ? complex(real(z), -imag(z)) : z;
}

Value polar(const Value& magnitude, const Value& angle) {
  return complex(magnitude * cos(angle), magnitude * sin(angle));
}

Value multiply(const Value& a, const Value& b) {
  return complex(real(a) * real(b) - imag(a) * imag(b), real(a) * imag(b) + imag(a) * real(b));
}

/// Smith's method, which squares nothing and so does not overflow.
Value divide(const Value& a, const Value& b) {
  const Value is_flat = less_equal(abs(imag(b)), abs(real(b)));
  // Multiplying both by -i brings the divisor's larger part into its real one.
  const auto turned = [&](const Value& z) { return where(is_flat, z, complex(imag(z), -real(z))); };
  const Value top = turned(a);
  const Value bottom = turned(b);
  const Value by_zero = is_zero(real(bottom)) & is_flat;
  const Value ratio = where(by_zero, constant_like(real(b), 0), imag(bottom) / real(bottom));
  const Value scale = where(by_zero, constant_like(ratio, 0), real(bottom) + imag(bottom) * ratio);
  return complex((real(top) + imag(top) * ratio) / scale, (imag(top) - real(top) * ratio) / scale);
}

Lowering of_self(Value (*formula)(const Value&)) {
  return [formula](const Call& call) { return formula(call.value("self")); };
}

Lowering of_two(std::string_view first, std::string_view second,
                Value (*formula)(const Value&, const Value&)) {
  return [=](const Call& call) {
    const std::vector<Value> operands = call.promote({first, second}, Promotion::Exact).values;
    return formula(operands[0], operands[1]);
  };
}

/// self `op` alpha * other.
Lowering add_or_subtract(ScalarOp op) {
  return [op](const Call& call) {
    const std::vector<Value> operands = call.promote({"self", "other"}, Promotion::Exact).values;
    const Value& a = operands[0];
    const Value b = call.has("alpha") ? multiply(call.scalar("alpha", a.dtype()), operands[1]) : operands[1];
    return complex(ir::elementwise(op, {real(a), real(b)}), ir::elementwise(op, {imag(a), imag(b)}));
  };
}

/// The last axis holds the two parts.
Value from_pairs(const Value& pairs) {
  const Shape shape = splice(pairs.shape(), pairs.rank() - 1, 1, {});
  const auto part = [&](int position) {
    return ir::reshape(ir::slice(pairs, pairs.rank() - 1, position, 1), shape);
  };
  return complex(part(0), part(1));
}

Value to_pairs(const Value& z) {
  const Value column = ir::reshape(z, splice(z.shape(), z.rank(), 0, {1}));
  return where(is_zero(positions_along({2}, 0)), real(column), imag(column));
}

/// A view whose elements are a function of its base's, which `inverse` undoes.
Tensor converted(const Tensor& x, Value (*function)(const Value&), Value (*inverse)(const Value&)) {
  return x.view({.read = function,
                 .write_back = [inverse](const Value&, const Value& update) { return inverse(update); }});
}

Tensor conjugated(const Tensor& x) {
  return is_complex(x.dtype()) ? converted(x, conjugate, conjugate) : x;
}

Tensor view_as_complex(const Call& call) {
  const Tensor x = call.tensor("self");
  require_rank("self", x.rank(), 1);
  call.sizes().require_equal(x.shape().back(), 2);
  const Tensor pairs = reshaped_view(x, splice(x.shape(), x.rank() - 1, 1, {2}));
  return converted(pairs, from_pairs, to_pairs);
}

Tensor real_part(const Call& call) {
  const Tensor x = call.tensor("self");
  const auto write_back = [](const Value& base, const Value& update) { return complex(update, imag(base)); };
  return is_complex(x.dtype()) ? x.view({.read = real, .write_back = write_back}) : x;
}

Tensor imaginary_part(const Call& call) {
  const auto write_back = [](const Value& base, const Value& update) { return complex(real(base), update); };
  return call.tensor("self").view({.read = imag, .write_back = write_back});
}

Value real_angle(const Value& x) {
  return where(is_nan(x), x, where(is_negative(x), constant_like(x, std::numbers::pi), constant_like(x, 0)));
}

void define_parts(Operators& ops) {
  ops.view({"view_as_complex"}, view_as_complex);
  ops.view({"view_as_real"},
           [](const Call& call) { return converted(call.tensor("self"), to_pairs, from_pairs); });
  ops.view({"real"}, real_part);
  ops.view({"imag"}, imaginary_part);
  ops.view({"conj", "_conj"}, [](const Call& call) { return conjugated(call.tensor("self")); });
  ops.view({"mH", "matrix_H", "adjoint"},
           [](const Call& call) { return conjugated(matrix_transposed(call.tensor("self"))); });
  ops.define({"conj_physical", "_conj_physical"}, of_self(conjugate));
  ops.define({"complex"}, of_two("real", "imag", complex));
  ops.define({"polar"}, of_two("abs", "angle", polar));
  ops.define({"isreal"}, [](const Call& call) {
    const Value x = call.value("self");
    return is_complex(x.dtype()) ? is_zero(imag(x)) : ir::constant(1.0, DType::Bool, x.shape());
  });
  ops.allow_any_dtype({"conj_physical", "_conj_physical", "complex", "polar", "isreal"});
  ops.unary({"angle"}, Promotion::Float, real_angle);
}

}  // namespace

void define_complex(Operators& ops) {
  define_parts(ops);
  ops.define_for_complex({"add.Tensor", "add.Scalar"}, add_or_subtract(ScalarOp::Add));
  ops.define_for_complex({"sub.Tensor", "sub.Scalar"}, add_or_subtract(ScalarOp::Sub));
  ops.define_for_complex({"mul.Tensor", "mul.Scalar"}, of_two("self", "other", multiply));
  ops.define_for_complex({"div.Tensor", "div.Scalar"}, of_two("self", "other", divide));
  ops.define_for_complex({"neg"}, of_self([](const Value& z) { return complex(-real(z), -imag(z)); }));
  ops.define_for_complex(
      {"abs"}, of_self([](const Value& z) { return ir::elementwise(ScalarOp::Hypot, {real(z), imag(z)}); }));
  ops.define_for_complex({"angle"}, of_self([](const Value& z) {
                           return ir::elementwise(ScalarOp::Atan2, {imag(z), real(z)});
                         }));
  ops.define_for_complex({"exp"}, of_self([](const Value& z) {
                           // An infinite magnitude times the sine of 0 would be NaN.
                           return where(is_zero(imag(z)), complex(exp(real(z)), imag(z)),
                                        polar(exp(real(z)), imag(z)));
                         }));
}

}  // namespace castiron::aten
