// Views that address memory: by strides, by sliding windows, or as another dtype.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

std::vector<int> axes_by_falling_stride(const Shape& strides, const Sizes& sizes) {
  std::vector<int> order = axis_range(0, static_cast<int>(strides.size()));
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-sizes.example(strides[axis]), axis); });
  return order;
}

void require_no_overlap(const Shape& shape, const Shape& strides, Sizes& sizes) {
  std::vector<int> order = axes_by_falling_stride(strides, sizes);
  std::ranges::reverse(order);
  Expr reach = 0;
  for (const int axis : order) {
    if (shape[axis] == 1) {
      continue;
    }
    if (sizes.example(strides[axis]) <= sizes.example(reach)) {
      fail("it writes to a view whose elements may share memory. Clone that view first.");
    }
    sizes.require_at_most(reach + 1, strides[axis]);
    reach = reach + (shape[axis] - 1) * strides[axis];
  }
}

Expr position_at(const Shape& coordinates, const Shape& strides, Expr offset) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    offset = offset + coordinates[axis] * strides[axis];
  }
  return offset;
}

/// A view of `x`, were that stored in row-major order. It must stay within `x`.
Tensor strided(const Tensor& x, const Shape& shape, const Shape& strides, const Expr& offset, Sizes& sizes) {
  const Expr position = position_at(coordinates_of(shape), strides, offset);
  const auto write_back = [=, &sizes](const Value& base, const Value& update) {
    require_no_overlap(shape, strides, sizes);
    const Value positions = flattened(ir::iota(position, shape));
    return ir::reshape(ir::scatter(flattened(base), 0, positions, flattened(update)), base.shape());
  };
  return x.view({.read = [=](const Value& base) { return ir::reindex(flattened(base), shape, {position}); },
                 .write_back = write_back});
}

Tensor unfold(const Call& call) {
  const Tensor x = call.tensor("self");
  const Expr length = call.size("size");
  const Expr step = call.size("step");
  if (x.rank() == 0) {
    call.sizes().require_at_most(length, 1);
    return strided(x, {length}, {1}, 0, call.sizes());
  }
  const int axis = call.axis("dimension", x.rank());
  call.sizes().require_at_most(length, x.shape()[axis]);
  Shape shape = splice(x.shape(), x.rank(), 0, {length});
  Shape strides = dense_strides(x.shape());
  strides.push_back(strides[axis]);
  shape[axis] = floor_div(shape[axis] - length, step) + 1;
  strides[axis] = strides[axis] * step;
  return strided(x, shape, strides, 0, call.sizes());
}

/// `x` with its axes in the order that the export had them in memory, if it had no gaps or overlaps there.
std::optional<Tensor> in_memory_order(const Tensor& x, const exported::TensorRecord& record, Sizes& sizes) {
  const Shape strides = sizes.parse(record.strides);
  const std::vector<int> order = axes_by_falling_stride(strides, sizes);
  const Tensor ordered = permuted(x, order);
  const Shape dense = dense_strides(ordered.shape());
  for (int i = 0; i < x.rank(); ++i) {
    if (sizes.example(ordered.shape()[i]) > 1 &&
        sizes.example(strides[order[i]]) != sizes.example(dense[i])) {
      return std::nullopt;
    }
  }
  return ordered;
}

const exported::TensorRecord* record_in_scope(const Tensor& x, const Scope& scope) {
  for (const auto& [name, object] : scope.objects) {
    if (std::holds_alternative<Tensor>(object) && std::get<Tensor>(object) == x) {
      return &scope.graph->tensor(name);
    }
  }
  return nullptr;
}

/// The view that the arguments describe, of `memory`, which was laid out as `record` says.
Tensor as_strided(const Call& call, const Tensor& memory, const exported::TensorRecord& record) {
  Sizes& sizes = call.sizes();
  const Shape shape = call.shape("size");
  const Shape strides = call.shape("stride");
  if (shape.size() != strides.size()) {
    fail("got {} sizes and {} strides", shape.size(), strides.size());
  }
  const Expr offset = call.size("storage_offset", sizes.parse(call.record_of("self").storage_offset)) -
                      sizes.parse(record.storage_offset);
  const std::optional<Tensor> ordered = in_memory_order(memory, record, sizes);
  if (!ordered) {
    fail("Castiron takes strided views only of tensors without gaps. Call contiguous() first.");
  }
  if (element_count(shape) != 0) {
    Expr last = offset;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      sizes.require_at_most(0, strides[axis]);
      last = last + (shape[axis] - 1) * strides[axis];
    }
    if (sizes.example(offset) < 0 || sizes.example(last) >= sizes.example(element_count(memory.shape()))) {
      fail("the view reaches outside the tensor that the program was given. Pass in the whole tensor.");
    }
    sizes.require_at_most(0, offset);
    sizes.require_at_most(last + 1, element_count(memory.shape()));
  }
  call.tensor("self").observe_strides();
  return strided(*ordered, shape, strides, offset, sizes);
}

/// The view may reach outside `self`, so it is taken of the whole storage where that is known.
Tensor as_strided_view(const Call& call) {
  const Tensor self = call.tensor("self");
  const exported::TensorRecord* record = record_in_scope(self.storage(), call.scope());
  return record != nullptr ? as_strided(call, self.storage(), *record)
                           : as_strided(call, self, call.record_of("self"));
}

Value as_strided_scatter(const Call& call) {
  const Tensor copy(call.value("self"));
  const Tensor part = as_strided(call, copy, call.record_of("self"));
  part.write(ir::cast(call.sizes().conform(call.value("src"), part.shape()), part.dtype()));
  return copy.read();
}

/// Keeps the first elements. Any further ones may hold anything; zeros make every run give the same bits.
Tensor resize(const Call& call, const Shape& shape) {
  Sizes& sizes = call.sizes();
  const Tensor self = call.tensor("self");
  const std::optional<Tensor> ordered = in_memory_order(self, call.record_of("self"), sizes);
  if (!ordered || self.storage() != self || call.memory_format() == exported::MemoryFormat::ChannelsLast) {
    fail("Castiron resizes only a dense tensor that is not a view, and only to the contiguous format");
  }
  const Expr growth = element_count(shape) - element_count(self.shape());
  return Tensor(
      ir::reshape(ir::pad(flattened(ordered->read()), 0, 0, growth, constant_like(self.read(), 0)), shape));
}

/// The graph has no bitcast for bools, whose byte is 0 or 1.
Value same_bits(const Value& x, DType dtype) {
  const auto as_bits = [](DType type) { return type == DType::Bool ? DType::UInt8 : type; };
  return ir::cast(ir::bitcast(ir::cast(x, as_bits(x.dtype())), as_bits(dtype)), dtype);
}

/// The bytes of `x` as `dtype`, which lengthens or shortens the last axis. Every target is little-endian.
Value reinterpret(const Value& x, DType dtype) {
  const int from = size_of(x.dtype());
  const int to = size_of(dtype);
  if (from == to) {
    return same_bits(x, dtype);
  }
  const int last = x.rank() - 1;
  const int piece_bits = 8 * std::min(from, to);
  const int pieces = std::max(from, to) / std::min(from, to);
  const Value shifts = positions_along({pieces}, 0) * piece_bits;
  const Value bits = ir::cast(same_bits(x, integer_of_size(from)), DType::Int64);
  Value result;
  if (from > to) {
    result = ir::elementwise(ScalarOp::ShiftRight,
                             {ir::reshape(bits, splice(x.shape(), x.rank(), 0, {1})), shifts});
  } else {
    const Value grouped =
        ir::reshape(bits, splice(x.shape(), last, 1, {floor_div(x.size(last), pieces), pieces}));
    const Value unsigned_bits = grouped & ir::iota((int64_t{1} << piece_bits) - 1);
    result = sum(ir::elementwise(ScalarOp::ShiftLeft, {unsigned_bits, shifts}), {x.rank()});
  }
  const Shape shape = splice(x.shape(), last, 1, {result.size(-2) * result.size(-1)});
  return same_bits(ir::cast(ir::reshape(result, shape), integer_of_size(to)), dtype);
}

Tensor view_as_dtype(const Call& call) {
  const Tensor x = call.tensor("self");
  const DType dtype = call.result_record().dtype;
  if (dtype == x.dtype()) {
    return x;
  }
  if (is_complex(dtype) || is_complex(x.dtype())) {
    fail("Castiron does not view complex numbers as another dtype. Use view_as_real or view_as_complex.");
  }
  if (size_of(dtype) != size_of(x.dtype())) {
    require_rank("self", x.rank(), 1);
    call.sizes().require_equal(mod(x.shape().back() * size_of(x.dtype()), size_of(dtype)), 0);
  }
  const auto write_back = [](const Value& base, const Value& update) {
    return ir::reshape(reinterpret(update, base.dtype()), base.shape());
  };
  return x.view(
      {.read = [dtype](const Value& base) { return reinterpret(base, dtype); }, .write_back = write_back});
}

}  // namespace

void define_strided_views(Operators& ops) {
  ops.view({"unfold"}, unfold);
  ops.view({"as_strided"}, as_strided_view);
  ops.define({"as_strided_scatter"}, as_strided_scatter);
  ops.view({"resize"}, [](const Call& call) { return resize(call, call.shape("size")); });
  ops.view({"resize_as"}, [](const Call& call) { return resize(call, call.tensor("the_template").shape()); });
  ops.view({"view.dtype"}, view_as_dtype);
}

}  // namespace castiron::aten
