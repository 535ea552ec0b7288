// Reads at positions that a tensor holds.
#include "import/aten/indexing.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/data_dependent.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// NumPy's advanced indexing.
Value index(const Call& call) {
  const Value x = call.value("self");
  const Subscripts subscripts = subscripts_of(call, x, call.values("indices"));
  if (subscripts.are_adjacent()) {
    return take(x, subscripts.axes.front(), subscripts.positions, call.sizes());
  }
  std::vector<int> order = axis_range(0, x.rank());
  std::erase_if(order, [&](int axis) { return std::ranges::count(subscripts.axes, axis) > 0; });
  order.insert(order.begin(), subscripts.axes.begin(), subscripts.axes.end());
  return take(ir::permute(x, order), 0, subscripts.positions, call.sizes());
}

Value index_select(const Call& call) {
  const Value x = call.value("self");
  const Value positions = at_least_1d(call.value("index"));
  const Value result = take(at_least_1d(x), call.axis("dim", x.rank()), {positions}, call.sizes());
  return x.rank() == 0 ? ir::reshape(call.sizes().conform(result, {1}), {}) : result;
}

Value gather(const Call& call) {
  const Value x = at_least_1d(call.value("self"));
  const Value positions = at_least_1d(call.value("index"));
  if (element_count(positions.shape()) == 0) {
    return ir::constant(0.0, x.dtype(), positions.shape());  // PyTorch checks nothing else.
  }
  if (positions.rank() != x.rank()) {
    fail("'index' has {} axes, but 'self' has {}", positions.rank(), x.rank());
  }
  const int gathered_axis = call.axis("dim", x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != gathered_axis) {
      call.sizes().require_at_most(positions.size(axis), x.size(axis));
    }
  }
  return ir::reshape(gather_along(x, gathered_axis, positions), call.tensor("index").shape());
}

/// Like gather, but the other axes broadcast.
Value take_along_dim(const Call& call) {
  const Value x = call.value("self");
  const Value positions = call.value("indices");
  if (!call.has("dim")) {
    return gather_along(flattened(x), 0, flattened(positions));
  }
  require_rank("self", x.rank(), 1);
  require_rank("indices", positions.rank(), x.rank());
  Sizes& sizes = call.sizes();
  const int axis = call.axis("dim", x.rank());
  const Shape shape = sizes.broadcast_shapes(splice(x.shape(), axis, 1, {1}), positions.shape());
  // Unlike a subscript, any position wraps around.
  const Value size = ir::iota(max(x.size(axis), 1));
  const Value wrapped = positions - floor_divide(positions, size) * size;
  return gather_along(sizes.broadcast(x, splice(shape, axis, 1, {x.size(axis)})), axis,
                      sizes.broadcast(wrapped, shape));
}

Value one_hot(const Call& call) {
  const Value classes = call.value("self");
  const Expr count = call.size("num_classes", -1);
  if (count == -1) {
    fail("without num_classes, its size depends on the data. Give num_classes.");
  }
  const Value checked = ir::checked_index(classes, count);
  const Value column = ir::reshape(checked, splice(classes.shape(), classes.rank(), 0, {1}));
  return ir::cast(equal(column, positions_along({count}, 0)), DType::Int64);
}

}  // namespace

Value take(const Value& x, int first, const std::vector<Value>& indices, Sizes& sizes) {
  Shape index_shape;
  for (const Value& index : indices) {
    index_shape = sizes.broadcast_shapes(index_shape, index.shape());
  }
  const int count = static_cast<int>(indices.size());
  const int trailing = x.rank() - first - count;
  const Shape shape = splice(x.shape(), first, count, index_shape);
  const Shape at = coordinates_of(shape);

  std::vector<ir::GatherIndex> reads(at.begin(), at.begin() + first);
  for (const Value& index : indices) {
    const Value aligned = sizes.align(index, index_shape);
    reads.emplace_back(ir::reshape(aligned, splice(aligned.shape(), aligned.rank(), 0, Shape(trailing, 1))));
  }
  reads.insert(reads.end(), at.end() - trailing, at.end());
  return ir::gather(x, shape, reads);
}

Value gather_along(const Value& x, int axis, const Value& positions) {
  const Shape at = coordinates_of(positions.shape());
  std::vector<ir::GatherIndex> reads(at.begin(), at.end());
  reads[axis] = positions;
  return ir::gather(x, positions.shape(), reads);
}

Value wrap_negative(const Value& positions, const Expr& size) {
  const Value wide = ir::cast(positions, DType::Int64);
  return where(is_negative(wide), wide + ir::iota(size), wide);
}

bool is_mask(const Value& subscript) {
  return subscript.dtype() == DType::Bool || subscript.dtype() == DType::UInt8;
}

Subscripts subscripts_of(const Call& call, const Value& x, const std::vector<Value>& given) {
  Subscripts subscripts;
  int axis = 0;
  for (const Value& subscript : given) {
    const int covered = subscript && is_mask(subscript) ? subscript.rank() : 1;
    require_rank("self", x.rank(), axis + covered);
    std::vector<Value> positions;
    if (subscript && is_mask(subscript)) {
      const Shape masked(x.shape().begin() + axis, x.shape().begin() + axis + covered);
      positions = nonzero_coordinates(call, call.sizes().conform(subscript, masked));
    } else if (subscript) {
      positions = {wrap_negative(subscript, x.size(axis))};
    }
    for (int i = 0; i < std::ssize(positions); ++i) {
      subscripts.axes.push_back(axis + i);
      subscripts.positions.push_back(positions[i]);
      subscripts.shape = call.sizes().broadcast_shapes(subscripts.shape, positions[i].shape());
    }
    axis += covered;
  }
  if (subscripts.axes.empty()) {
    fail("at least one index must be a tensor with an axis or a position");
  }
  return subscripts;
}

void define_indexing(Operators& ops) {
  ops.define({"index.Tensor", "_unsafe_index.Tensor"}, index);
  ops.define({"index_select"}, index_select);
  ops.define({"gather"}, gather);
  ops.define({"take_along_dim"}, take_along_dim);
  ops.define({"take"}, [](const Call& call) {
    const Value x = flattened(call.value("self"));
    return take(x, 0, {wrap_negative(call.value("index"), x.size(0))}, call.sizes());
  });
  // The other arguments only affect the gradient.
  ops.define({"embedding"}, [](const Call& call) {
    return take(call.value("weight"), 0, {call.value("indices")}, call.sizes());
  });
  ops.allow_any_dtype({"index.Tensor", "_unsafe_index.Tensor", "index_select", "gather", "take_along_dim",
                       "take", "embedding"});
  ops.define({"one_hot"}, one_hot);
}

}  // namespace castiron::aten
