// Writes at positions that a tensor holds. Where positions repeat, the last element wins, or all are combined
// in order.
//
// The base reaches ir::scatter as it is, or through a reshape alone, so that a cache is written in place.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/indexing.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

using Combine = std::optional<ReduceOp>;

/// A sum of bools is their "or", and a product their "and".
Combine combine_for(DType dtype, Combine combine) {
  if (dtype != DType::Bool || !combine) {
    return combine;
  }
  return combine == ReduceOp::Sum || combine == ReduceOp::Maximum ? ReduceOp::Maximum : ReduceOp::Minimum;
}

/// Where the elements of a source go.
struct Destination {
  int axis = 0;
  Value positions;  ///< Broadcasts to `shape`.
  Shape shape;      ///< The source's, which is the base's but for `axis`.

  Value write(const Value& base, const Value& source, Combine combine = {}) const {
    return ir::scatter(base, axis, positions, ir::broadcast(ir::convert(source, base.dtype()), shape),
                       combine_for(base.dtype(), combine));
  }
};

/// Whole slices of `base`, one for each element of `positions`.
Destination slices_at(const Value& base, int axis, const Value& positions) {
  const Expr count = element_count(positions.shape());
  return {axis, ir::reshape(positions, splice(Shape(base.rank(), 1), axis, 1, {count})),
          splice(base.shape(), axis, 1, {count})};
}

ReduceOp reduction_named(const std::string& name) {
  using enum ReduceOp;
  static const std::map<std::string, ReduceOp> names{
      {"sum", Sum},      {"add", Sum},     {"mean", Sum},     {"prod", Product}, {"multiply", Product},
      {"amax", Maximum}, {"max", Maximum}, {"amin", Minimum}, {"min", Minimum}};
  const auto found = names.find(name);
  if (found == names.end()) {
    fail("there is no reduction named '{}'", name);
  }
  return found->second;
}

/// Follows the arguments "reduce" and "include_self". Without a reduction, elements are replaced.
Value write_reduced(const Call& call, const Destination& destination, const Value& base, const Value& source,
                    std::string_view default_reduction) {
  const std::string name = call.text("reduce", default_reduction);
  if (name.empty()) {
    return destination.write(base, source);
  }
  const ReduceOp op = reduction_named(name);
  const bool includes_self = call.flag("include_self", true);
  const Value identity = ir::constant(ir::identity_of(op, base.dtype()), base.dtype());
  const Value start = includes_self ? base : destination.write(base, identity);
  if (name != "mean") {
    return destination.write(start, source, op);
  }
  const Value total = destination.write(ir::widen(start), source, op);
  const Value one = ir::constant(1.0, DType::Int64);
  const Value counts =
      destination.write(ir::constant(includes_self ? 1.0 : 0.0, DType::Int64, base.shape()), one, op);
  const Value divisor = ir::cast(maximum(counts, one), total.dtype());
  return ir::convert(is_float(base.dtype()) ? total / divisor : floor_divide(total, divisor), base.dtype());
}

/// The part of `x` that starts at the origin and has `shape`.
Tensor corner(Tensor x, const Shape& shape, Sizes& sizes) {
  if (x.rank() != std::ssize(shape)) {
    fail("'index' has {} axes, but another operand has {}", shape.size(), x.rank());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    sizes.require_at_most(shape[axis], x.shape()[axis]);
    x = sliced(x, axis, 0, shape[axis]);
  }
  return x;
}

/// "index" has a position for each element, and may be smaller than both "self" and "src".
Lowering scatter_elements(std::string_view default_reduction) {
  return [default_reduction](const Call& call) {
    Value self = call.value("self");
    const Value positions = at_least_1d(call.value("index"));
    if (element_count(positions.shape()) == 0) {
      return self;
    }
    const Tensor copy(at_least_1d(self));
    require_rank("index", positions.rank(), copy.rank());
    const int axis = call.axis("dim", self.rank());
    const Tensor part = corner(copy, splice(positions.shape(), axis, 1, {copy.shape()[axis]}), call.sizes());
    const Value source =
        call.has("src")
            ? corner(Tensor(at_least_1d(call.value("src"))), positions.shape(), call.sizes()).read()
            : call.scalar("value", self.dtype());
    part.write(
        write_reduced(call, {axis, positions, positions.shape()}, part.read(), source, default_reduction));
    return ir::reshape(copy.read(), self.shape());
  };
}

/// "index" has a position for each slice of "source".
Lowering scatter_slices(std::string_view default_reduction) {
  return [default_reduction](const Call& call) {
    const Value self = call.value("self");
    const Value base = at_least_1d(self);
    const Destination destination = slices_at(base, call.axis("dim", self.rank()), call.value("index"));
    Value source = call.sizes().conform(at_least_1d(call.value("source")), destination.shape);
    if (call.has("alpha")) {
      source = source.dtype() == DType::Bool ? source & call.scalar("alpha", DType::Bool)
                                             : scaled(call, "alpha", ir::widen(source));
    }
    return ir::reshape(write_reduced(call, destination, base, source, default_reduction), self.shape());
  };
}

Value index_fill(const Call& call) {
  const Value self = call.value("self");
  const Value base = at_least_1d(self);
  const int axis = call.axis("dim", self.rank());
  const Destination destination = slices_at(base, axis, wrap_negative(call.value("index"), base.size(axis)));
  return ir::reshape(destination.write(base, call.scalar("value", self.dtype())), self.shape());
}

Combine accumulation(const Call& call) {
  return call.flag("accumulate") ? Combine(ReduceOp::Sum) : std::nullopt;
}

Value put(const Call& call) {
  const Value self = call.value("self");
  const Value base = flattened(self);
  const Destination destination = slices_at(base, 0, wrap_negative(call.value("index"), base.size(0)));
  const Value source = call.sizes().conform(flattened(call.value("source")), destination.shape);
  return ir::reshape(destination.write(base, source, accumulation(call)), self.shape());
}

/// An assigned value may have more axes than its place, if they have size 1.
Value with_rank(const Value& values, int rank, Sizes& sizes) {
  const int extra = values.rank() - rank;
  if (extra <= 0) {
    return ir::reshape(values, splice(values.shape(), 0, 0, Shape(-extra, 1)));
  }
  const Shape kept = splice(values.shape(), 0, extra, {});
  return ir::reshape(sizes.conform(values, splice(kept, 0, 0, Shape(extra, 1))), kept);
}

/// For each element of the 1-d `mask` that is true, how many true ones come before it. The others get 0.
Value ranks_in(const Value& mask) {
  const Value counts = ir::scan(ReduceOp::Sum, ir::cast(mask, DType::Int64), 0);
  return where(mask, counts - 1, constant_like(counts, 0));
}

/// The slices of `source` at `positions`, of which those outside `mask` are never used. So there may be none.
Value slices_for_mask(const Value& source, int axis, const Value& mask, const Value& positions,
                      Sizes& sizes) {
  if (provably_less(0, source.size(axis))) {
    return take(source, axis, {positions}, sizes);
  }
  const Value padded = ir::pad(source, axis, 1, 0, constant_like(source, 0));
  return take(padded, axis, {positions + ir::cast(mask, DType::Int64)}, sizes);
}

Value masked_scatter(const Call& call) {
  Sizes& sizes = call.sizes();
  const Shape shape = sizes.broadcast_shapes(call.tensor("self").shape(), call.tensor("mask").shape());
  const Value mask = flattened(sizes.broadcast(truth(call.value("mask")), shape));
  const Value spread = slices_for_mask(flattened(call.value("source")), 0, mask, ranks_in(mask), sizes);
  return where(ir::reshape(mask, shape), ir::reshape(spread, shape),
               sizes.broadcast(call.value("self"), shape));
}

/// `x[..., mask] = values`, which is a selection, and needs no size that depends on the data.
Value put_under_mask(const Call& call, const Value& x, int axis, const Value& given_mask) {
  Sizes& sizes = call.sizes();
  require_rank("self", x.rank(), axis + given_mask.rank());
  const Shape masked(x.shape().begin() + axis, x.shape().begin() + axis + given_mask.rank());
  const Value mask = flattened(sizes.conform(truth(given_mask), masked));
  const Value base = ir::reshape(x, splice(x.shape(), axis, given_mask.rank(), mask.shape()));

  Value values = with_rank(ir::convert(call.value("values"), x.dtype()), base.rank(), sizes);
  if (values.size(axis) != 1) {
    // There must be a value for each true element, or one for all. Any other count is an index out of range.
    const Value count = ir::iota(values.size(axis));
    const Value is_each = ir::cast(not_equal(count, constant_like(count, 1)), DType::Int64);
    const Value surplus = (sum(ir::cast(mask, DType::Int64), {0}) - count) * is_each;
    values =
        slices_for_mask(values, axis, mask, ranks_in(mask) * is_each + ir::checked_index(surplus, 1), sizes);
  }
  values = sizes.broadcast(values, base.shape());
  if (const Combine combine = combine_for(x.dtype(), accumulation(call))) {
    const Value total = ir::elementwise(ir::combiner_of(*combine), {ir::widen(base), ir::widen(values)});
    values = ir::convert(total, x.dtype());
  }
  const Value chosen = ir::reshape(mask, splice(Shape(base.rank(), 1), axis, 1, mask.shape()));
  return ir::reshape(where(chosen, values, base), x.shape());
}

/// Joins the axes from the first subscripted one to the last, and scatters along that.
Value put_at(const Call& call, const Value& x, const Subscripts& subscripts) {
  Sizes& sizes = call.sizes();
  const int first = subscripts.axes.front();
  const int span = subscripts.axes.back() - first + 1;
  const int index_rank = static_cast<int>(subscripts.shape.size());

  Shape places = subscripts.shape;  // And then the axes in the span that are taken whole.
  for (int axis = first; axis < first + span; ++axis) {
    if (std::ranges::count(subscripts.axes, axis) == 0) {
      places.push_back(x.size(axis));
    }
  }
  Value position = ir::constant(0.0, DType::Int64);
  for (int axis = first, whole = 0; axis < first + span; ++axis) {
    const auto subscripted = std::ranges::find(subscripts.axes, axis);
    Value coordinate;
    if (subscripted == subscripts.axes.end()) {
      coordinate = positions_along(places, index_rank + whole++);
    } else {
      const Value given =
          sizes.broadcast(subscripts.positions[subscripted - subscripts.axes.begin()], subscripts.shape);
      coordinate = ir::reshape(span == 1 ? given : ir::checked_index(given, x.size(axis)),
                               splice(given.shape(), index_rank, 0, Shape(places.size() - index_rank, 1)));
    }
    position = axis == first ? coordinate : position * ir::iota(x.size(axis)) + coordinate;
  }

  const Shape selection = splice(x.shape(), first, span, places);
  std::vector<int> order = axis_range(0, static_cast<int>(selection.size()));
  Shape given_shape = selection;
  if (!subscripts.are_adjacent()) {
    // The values have the subscripts' axes first.
    std::rotate(given_shape.begin(), given_shape.begin() + first, given_shape.begin() + first + index_rank);
    std::rotate(order.begin(), order.begin() + index_rank, order.begin() + index_rank + first);
  }
  const Value values = with_rank(call.value("values"), static_cast<int>(selection.size()), sizes);
  const Value source = ir::permute(sizes.broadcast(values, given_shape), order);

  const Value base = ir::reshape(
      x, splice(x.shape(), first, span, {element_count(std::span(x.shape()).subspan(first, span))}));
  const Destination destination = slices_at(base, first, ir::broadcast(position, places));
  return ir::reshape(destination.write(base, ir::reshape(source, destination.shape), accumulation(call)),
                     x.shape());
}

Value index_put(const Call& call) {
  const Value x = call.value("self");
  const std::vector<Value> given = call.values("indices");
  const auto is_tensor = [](const Value& subscript) { return static_cast<bool>(subscript); };
  const auto first = std::ranges::find_if(given, is_tensor);
  if (std::ranges::count_if(given, is_tensor) == 1 && is_mask(*first)) {
    return put_under_mask(call, x, static_cast<int>(first - given.begin()), *first);
  }
  return put_at(call, x, subscripts_of(call, x, given));
}

}  // namespace

void define_scatters(Operators& ops) {
  ops.define({"scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_reduce.two"},
             scatter_elements(""));
  ops.define({"scatter_add"}, scatter_elements("sum"));
  ops.define({"index_copy", "index_reduce"}, scatter_slices(""));
  ops.define({"index_add"}, scatter_slices("sum"));
  ops.define({"index_fill.int_Scalar", "index_fill.int_Tensor"}, index_fill);
  ops.define({"index_put", "_unsafe_index_put", "_index_put_impl"}, index_put);
  ops.define({"put"}, put);
  ops.define({"masked_scatter"}, masked_scatter);

  ops.allow_any_dtype({"scatter.src", "scatter.value", "index_copy", "index_fill.int_Scalar",
                       "index_fill.int_Tensor", "masked_scatter"});
  ops.allow_float8({"index_put"});
  ops.define_for_complex({"index_put"}, [](const Call& call) {
    if (accumulation(call)) {
      fail("Castiron does not accumulate complex numbers. Accumulate into torch.view_as_real(x).");
    }
    return index_put(call);
  });
}

}  // namespace castiron::aten
