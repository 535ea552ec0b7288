#include "import/fused/block_scaling.h"

#include "import/fused/fused.h"

namespace castiron::aten {
namespace {

/// In two rounds, so that the first has many rows whatever the sizes.
Value largest_of_all(const Value& x) {
  const Value of_rows = ir::stored(ir::reduce(ReduceOp::Maximum, x, {x.rank() - 1}));
  return ir::reshape(ir::reduce(ReduceOp::Maximum, flattened(of_rows), {0}), {});
}

BlockLayout layout_of(const Call& call, const Shape& shape, int axis, const BlockFormat& format) {
  return {shape, axis, format.block, call.flag("swizzled"), call.optional_value("offsets")};
}

Results lower_quantize(const Call& call) {
  const BlockFormat& format = BlockFormat::named(call.text("format", ""));
  const Value x = call.value("x");
  const int axis = call.axis("dim", x.rank());
  const BlockLayout layout = layout_of(call, x.shape(), axis, format);
  const Quantized quantized = quantize(x, format, layout);
  return std::vector{packed(quantized.elements, axis, format), layout.stored_form(quantized.scales),
                     quantized.global_scale ? quantized.global_scale : ir::constant(1.0, DType::Float32)};
}

Results lower_dequantize(const Call& call) {
  const BlockFormat& format = BlockFormat::named(call.text("format", ""));
  const Value data = call.value("data");
  const int axis = call.axis("dim", data.rank());
  const Value elements = unpacked(data, axis, format);
  const BlockLayout layout = layout_of(call, elements.shape(), axis, format);
  Value x = expand(elements, layout.plain_form(call.value("scales"), call.sizes()), format, layout);
  if (call.has("global_scale")) {
    x = x * call.sizes().align(call.value("global_scale"), x.shape());
  }
  return ir::cast(x, call.result_record().dtype);
}

}  // namespace

Quantized quantize(const Value& x, const BlockFormat& format, const BlockLayout& layout) {
  // A value in a half type must be rounded, even where it has not been stored.
  const Value exact = layout.masked(ir::cast(is_half(x.dtype()) ? ir::stored(x) : x, DType::Float32));
  const Value largest = ir::stored(layout.largest_in_blocks(abs(exact)));
  const Value factor =
      format.has_global_scale ? ir::stored(global_factor(largest_of_all(largest), format)) : Value();
  const Value scales = ir::stored(encode_scale(largest, factor, format));
  const Value scaled = (factor ? exact * factor : exact) / layout.spread(decode_scale(scales, format));
  // A block of zeros may have a scale of zero.
  const Value is_kept = is_zero(exact) & is_zero(layout.spread(decode_scale(scales, format)));
  return {encode_element(where(is_kept, exact, scaled), format), scales, factor ? 1 / factor : Value()};
}

Value expand(const Value& elements, const Value& scales, const BlockFormat& format,
             const BlockLayout& layout) {
  return decode_element(elements, format) * layout.spread(decode_scale(scales, format));
}

void define_block_scaling(Operators& ops) {
  ops.define({"torch.ops.castiron.quantize.default"}, lower_quantize);
  ops.define({"torch.ops.castiron.dequantize.default"}, lower_dequantize);
  ops.allow_float8({"torch.ops.castiron.quantize.default", "torch.ops.castiron.dequantize.default"});
}

}  // namespace castiron::aten
