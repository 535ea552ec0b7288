// Ops that move elements without computing on them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron::ir {

namespace {

void require_elements(const Value& x) {
  if (element_count(x.shape()) == 0) {
    fail("cannot index into a tensor of shape {}, which has no elements", to_string(x.shape()));
  }
}

// The extent is not `size`, because a variable of extent 1 would vanish, and its check with it.
Expr position_variable(int id, const Expr& size) {
  return Expr::variable(id, max(size, 2));
}

}  // namespace

Value reindex(const Value& x, Shape shape, const Shape& index) {
  CASTIRON_ASSERT(std::ssize(index) == x.rank());
  if (element_count(shape) == 0) {
    return constant(0.0, x.dtype(), std::move(shape));
  }
  if (const auto* uniform = x.as<Constant>()) {
    return constant(uniform->value, x.dtype(), std::move(shape));
  }
  if (const auto* counter = x.as<Iota>()) {
    return iota(substitute_variables(counter->value, index), std::move(shape));
  }
  if (const auto* inner = x.as<Reindex>()) {
    return reindex(x.input(0), std::move(shape), substitute_variables(inner->index, index));
  }
  if (shape == x.shape() && index == coordinates_of(shape)) {
    return x;
  }
  return {Reindex{index}, x.dtype(), std::move(shape), {x}};
}

Value reshape(const Value& x, const Shape& shape) {
  // Axes that stay are left alone: over sizes with several terms, the arithmetic would not cancel, and
  // explode.
  const Shape& from = x.shape();
  const auto leading = std::ranges::mismatch(shape, from).in1 - shape.begin();
  const auto trailing =
      std::mismatch(shape.rbegin(), shape.rend() - leading, from.rbegin(), from.rend() - leading).first -
      shape.rbegin();
  const auto middle = [&](const Shape& axes) {
    return std::span(axes).subspan(leading, axes.size() - leading - trailing);
  };

  const Shape at = coordinates_of(shape);
  Shape index = unflatten(flatten(middle(at), middle(shape)), middle(from));
  index.insert(index.begin(), at.begin(), at.begin() + leading);
  index.insert(index.end(), at.end() - trailing, at.end());
  return reindex(x, shape, index);
}

Value permute(const Value& x, const std::vector<int>& order) {
  CASTIRON_ASSERT(std::ssize(order) == x.rank());
  Shape shape;
  Shape index(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.size(order[axis]));
    index[order[axis]] = Expr::variable(axis, shape.back());
  }
  return reindex(x, shape, index);
}

Value transpose(const Value& x, int first, int second) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.at(first), order.at(second));
  return permute(x, order);
}

Value broadcast(const Value& x, const Shape& shape) {
  if (x.shape() == shape) {
    return x;
  }
  const int added_axes = static_cast<int>(shape.size()) - x.rank();
  CASTIRON_ASSERT(added_axes >= 0);
  Shape index;
  for (int axis = 0; axis < x.rank(); ++axis) {
    CASTIRON_ASSERT(x.size(axis) == 1 || x.size(axis) == shape[added_axes + axis]);
    index.push_back(Expr::variable(added_axes + axis, x.size(axis)));
  }
  return reindex(x, shape, index);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) {
    return broadcast_shapes(b, a);
  }
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Expr& size = shape[a.size() - b.size() + axis];
    if (size == 1) {
      size = b[axis];
    }
  }
  return shape;
}

Value slice(const Value& x, int axis, const Expr& start, const Expr& length, const Expr& step) {
  Shape shape = x.shape();
  shape.at(axis) = length;
  Shape index = coordinates_of(shape);
  index[axis] = start + index[axis] * step;
  return reindex(x, shape, index);
}

Value concat(const std::vector<Value>& parts, int axis) {
  Shape shape = parts.at(0).shape();
  Expr total = 0;
  std::vector<Value> filled;
  for (const Value& part : parts) {
    shape.at(axis) = part.size(axis);
    CASTIRON_ASSERT(part.shape() == shape && part.dtype() == parts[0].dtype());
    total = total + part.size(axis);
    if (element_count(part.shape()) != 0) {
      filled.push_back(part);
    }
  }
  shape[axis] = total;
  if (filled.empty()) {
    return constant(0.0, parts[0].dtype(), shape);
  }
  return filled.size() == 1 ? filled[0] : Value(Concat{axis}, parts[0].dtype(), shape, filled);
}

Value overwrite(const Value& base, const Value& update, int axis, const Expr& start, const Expr& step) {
  Shape shape = base.shape();
  shape.at(axis) = update.size(axis);
  CASTIRON_ASSERT(update.shape() == shape && update.dtype() == base.dtype());
  if (element_count(shape) == 0) {
    return base;
  }
  if (shape == base.shape()) {
    return update;
  }
  return {
      Overwrite{axis, start, update.size(axis) == 1 ? 1 : step}, base.dtype(), base.shape(), {base, update}};
}

Value gather(const Value& x, const Shape& shape, const std::vector<GatherIndex>& index) {
  CASTIRON_ASSERT(std::ssize(index) == x.rank());
  if (element_count(shape) == 0) {
    return constant(0.0, x.dtype(), shape);
  }
  require_elements(x);

  std::vector<Value> inputs{x};
  Shape coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const auto* expr = std::get_if<Expr>(&index[axis])) {
      coordinates.push_back(*expr);
      continue;
    }
    const Value checked = broadcast(checked_index(std::get<Value>(index[axis]), x.size(axis)), shape);
    if (const std::optional<Expr> known = as_expr(checked)) {
      coordinates.push_back(*known);
    } else {
      const int id = static_cast<int>(shape.size() + inputs.size()) - 1;
      coordinates.push_back(position_variable(id, x.size(axis)));
      inputs.push_back(checked);
    }
  }
  if (inputs.size() == 1) {
    return reindex(x, shape, coordinates);
  }
  return {Gather{coordinates}, x.dtype(), shape, std::move(inputs)};
}

Value checked_index(const Value& positions, const Expr& size) {
  return elementwise(ScalarOp::CheckIndex, {cast(positions, DType::Int64), iota(size)});
}

Value scatter(const Value& base, int axis, const Value& positions, const Value& updates,
              std::optional<ReduceOp> combine) {
  Shape shape = base.shape();
  shape.at(axis) = updates.size(axis);
  CASTIRON_ASSERT(updates.shape() == shape && updates.dtype() == base.dtype());
  if (element_count(shape) == 0) {
    return base;
  }
  require_elements(base);
  const Value checked = broadcast(checked_index(positions, base.size(axis)), shape);
  const DType dtype = combine ? compute_type(base.dtype()) : base.dtype();
  Shape index = coordinates_of(shape);
  index[axis] = position_variable(base.rank(), base.size(axis));
  const auto repeats =
      are_distinct_along(checked, axis) ? Scatter::Repeats::None : Scatter::Repeats::Anywhere;
  const Value result(Scatter{index, combine, repeats, axis}, dtype, base.shape(),
                     {convert(base, dtype), convert(updates, dtype), checked});
  return convert(result, base.dtype());
}

Value pad(const Value& x, int axis, const Expr& before, const Expr& after, const Value& fill) {
  const Expr added_before = max(before, 0);
  Shape shape = x.shape();
  shape[axis] = added_before + x.size(axis) + max(after, 0);
  const Value padded = overwrite(broadcast(fill, shape), x, axis, added_before);
  return slice(padded, axis, added_before - before, before + x.size(axis) + after);
}

Expr window_count(const Expr& size, const Expr& taps, const Window& window) {
  const Expr padded = size + window.pad_before + window.pad_after;
  return floor_div(padded - (taps - 1) * window.dilation - 1, window.stride) + 1;
}

Expr covered_size(const Expr& places, const Expr& taps, const Window& window) {
  return (places - 1) * window.stride + (taps - 1) * window.dilation + 1 - window.pad_before -
         window.pad_after;
}

Value unfold_windows(const Value& x, int first_axis, const Shape& taps, const std::vector<Window>& windows,
                     const Value& fill) {
  CASTIRON_ASSERT(taps.size() == windows.size());
  Value padded = x;
  Shape shape = x.shape();
  for (int i = 0; i < std::ssize(windows); ++i) {
    padded = pad(padded, first_axis + i, windows[i].pad_before, windows[i].pad_after, fill);
    shape[first_axis + i] = window_count(x.size(first_axis + i), taps[i], windows[i]);
    shape.push_back(taps[i]);
  }
  const Shape at = coordinates_of(shape);
  Shape index(at.begin(), at.begin() + x.rank());
  for (int i = 0; i < std::ssize(windows); ++i) {
    index[first_axis + i] = at[first_axis + i] * windows[i].stride + at[x.rank() + i] * windows[i].dilation;
  }
  return reindex(padded, shape, index);
}

Value stored(const Value& x) {
  if (x.as<Source>() != nullptr || x.as<Stored>() != nullptr) {
    return x;
  }
  return {Stored{}, x.dtype(), x.shape(), {x}};
}

}  // namespace castiron::ir
