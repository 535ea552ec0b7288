// Products of int8 and of scaled float8 matrices.
#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/matmuls.h"

namespace castiron::aten {
namespace {

/// What one scale covers, as torch.nn.functional.ScalingType numbers it.
enum class Recipe : uint8_t { Whole = 0, Row = 1, PieceOfRow = 4, Square = 5 };

constexpr int64_t kBlock = 128;

/// An operand as [rows, depth], with a scale that broadcasts to it.
struct Scaled {
  Value values;
  Value scale;
};

Scaled with_scale(const Value& values, const Value& scale, Recipe recipe, Sizes& sizes) {
  if (!scale || scale.dtype() != DType::Float32) {
    fail("Castiron supports only float32 scales");
  }
  const Expr& rows = values.size(0);
  if (recipe == Recipe::Whole || recipe == Recipe::Row) {
    const Shape shape{recipe == Recipe::Whole ? 1 : rows, 1};
    sizes.require_equal(element_count(scale.shape()), shape[0]);
    return {values, ir::reshape(scale, shape)};
  }
  const Shape at = coordinates_of(values.shape());
  const Expr blocks = ceil_div(values.size(1), kBlock);
  if (recipe == Recipe::PieceOfRow) {
    return {values, ir::reindex(sizes.conform(scale, {rows, blocks}), values.shape(),
                                {at[0], floor_div(at[1], kBlock)})};
  }
  // These come depth first, padded to a multiple of 4.
  const Value squares = sizes.conform(scale, {ceil_div(blocks, 4) * 4, ceil_div(rows, kBlock)});
  return {values, ir::reindex(squares, values.shape(), {floor_div(at[1], kBlock), floor_div(at[0], kBlock)})};
}

/// The argument "self" or "mat2" as [rows, depth].
Value operand(const Call& call, std::string_view name) {
  const Value x = call.value(name);
  require_rank(name, x.rank(), 2);
  return name == "self" ? x : ir::transpose(x, 0, 1);
}

Value scaled_product(const Call& call, const Scaled& a, const Scaled& b) {
  Sizes& sizes = call.sizes();
  const auto multiply = [&](const Value& left, const Value& right) {
    return matmul(left, ir::transpose(right, 0, 1), DType::Float32, sizes);
  };
  Value result;
  if (a.scale.size(1) == 1 && b.scale.size(1) == 1) {
    // bfloat16 holds every float8 value, and so every product is exact.
    result = multiply(ir::cast(a.values, DType::BFloat16), ir::cast(b.values, DType::BFloat16)) * a.scale *
             ir::transpose(b.scale, 0, 1);
  } else {
    result = multiply(ir::widen(a.values) * a.scale, ir::widen(b.values) * b.scale);
  }
  if (call.has("bias")) {
    result = result + sizes.align(ir::convert(call.value("bias"), DType::Float32), result.shape());
  }
  const DType dtype = call.dtype("out_dtype").value_or(a.values.dtype());
  if (is_float8(dtype) && call.record_of("self").device != "cpu") {
    const double largest = dtype == DType::Float8E4M3 ? 448 : 57344;
    result = clamp(result, -largest, largest);  // cuBLAS saturates, where the CPU's cast overflows.
  }
  return ir::convert(result, dtype);
}

/// A scale's size says what it covers.
Value scaled_matmul(const Call& call) {
  if (call.has("scale_result")) {
    fail("Castiron does not support 'scale_result', whose meaning differs between PyTorch's devices");
  }
  const auto scaled_operand = [&](std::string_view name, std::string_view scale_name) {
    const Value values = operand(call, name);
    const Value scale = call.value(scale_name);
    const int64_t count = call.sizes().example(element_count(scale.shape()));
    const int depth_axis = name == "self" ? 1 : 0;
    if (count != 1 && (scale.rank() != 2 || scale.size(depth_axis) != 1)) {
      fail("Castiron takes scales for blocks only from torch.nn.functional.scaled_mm");
    }
    return with_scale(values, scale, count == 1 ? Recipe::Whole : Recipe::Row, call.sizes());
  };
  return scaled_product(call, scaled_operand("self", "scale_a"), scaled_operand("mat2", "scale_b"));
}

/// torch.nn.functional.scaled_mm, which names its recipes.
Value scaled_matmul_by_recipe(const Call& call) {
  const auto scaled_operand = [&](std::string_view name, std::string_view side) {
    const std::vector<Value> scales = call.values(fmt::format("scale_{}", side));
    const std::vector<int64_t> recipes = call.integers(fmt::format("recipe_{}", side));
    for (const Recipe recipe : {Recipe::Whole, Recipe::Row, Recipe::PieceOfRow, Recipe::Square}) {
      if (scales.size() == 1 && recipes == std::vector{static_cast<int64_t>(recipe)}) {
        return with_scale(operand(call, name), scales[0], recipe, call.sizes());
      }
    }
    fail("Castiron supports one level of scales: for a tensor, a row, or a block of 1x128 or 128x128");
  };
  return scaled_product(call, scaled_operand("self", "a"), scaled_operand("mat2", "b"));
}

Value integer_matmul(const Call& call) {
  return matmul(ir::cast(call.value("self"), DType::Int32), ir::cast(call.value("mat2"), DType::Int32),
                DType::Int32, call.sizes());
}

}  // namespace

void define_narrow_matmuls(Operators& ops) {
  ops.define({"_int_mm"}, integer_matmul);
  ops.define({"_scaled_mm"}, scaled_matmul);
  ops.define({"_scaled_mm_v2"}, scaled_matmul_by_recipe);
  ops.allow_float8({"_scaled_mm", "_scaled_mm_v2"});
}

}  // namespace castiron::aten
