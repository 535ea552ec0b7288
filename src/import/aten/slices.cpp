// Views of a part of one axis, and the functional writes to them that a decomposed program holds.
#include <algorithm>

#include "import/aten/data_dependent.h"
#include "import/aten/formulas.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

/// The tensor `self` and its axis `dim`.
struct Axis {
  Tensor tensor;
  int position = 0;
  Expr size;
};

Axis axis_of(const Call& call, const Tensor& x) {
  require_rank("self", x.rank(), 1);
  const int position = call.axis("dim", x.rank(), 0);
  return {x, position, x.shape()[position]};
}

Tensor part_of(const Axis& axis, const Expr& start, const Expr& length, const Expr& step = 1) {
  return sliced(axis.tensor, axis.position, start, length, step);
}

Tensor selected(const Axis& axis, const Expr& index) {
  const Tensor slab = part_of(axis, index, 1);
  return slab.view(reshaping(slab, splice(slab.shape(), axis.position, 1, {})));
}

/// A negative index counts from the end.
Expr wrap(const Expr& index, const Expr& size) {
  return index + size * is_less(index, 0);
}

/// A bound of a Python slice, within [0, size].
Expr clamp_bound(const Expr& bound, const Expr& size) {
  // An open end is exported as the largest int64, on which arithmetic would overflow.
  constexpr int64_t kBeyondAnySize = int64_t{1} << 62;
  const int64_t constant = bound.constant().value_or(0);
  if (constant >= kBeyondAnySize || constant <= -kBeyondAnySize) {
    return constant > 0 ? size : 0;
  }
  return min(max(wrap(bound, size), 0), size);
}

Tensor slice(const Call& call, const Tensor& x) {
  const Axis axis = axis_of(call, x);
  const Expr start = clamp_bound(call.size("start", 0), axis.size);
  const Expr end = clamp_bound(call.size("end", axis.size), axis.size);
  const Expr step = call.size("step", 1);
  call.sizes().require_at_most(1, step);
  return part_of(axis, start, ceil_div(max(end - start, 0), step), step);
}

Tensor select(const Call& call, const Tensor& x) {
  const Axis axis = axis_of(call, x);
  const Expr index = wrap(call.size("index"), axis.size);
  call.sizes().require_at_most(0, index);
  call.sizes().require_at_most(index + 1, axis.size);
  return selected(axis, index);
}

Tensor narrow(const Call& call) {
  const Axis axis = axis_of(call, call.tensor("self"));
  const Expr start = wrap(call.size("start"), axis.size);
  const Expr length = call.size("length");
  call.sizes().require_at_most(0, min(start, length));
  call.sizes().require_at_most(start + length, axis.size);
  return part_of(axis, start, length);
}

std::vector<Tensor> split_into(const Axis& axis, const Shape& lengths, Sizes& sizes) {
  std::vector<Tensor> parts;
  Expr start = 0;
  for (const Expr& length : lengths) {
    sizes.require_at_most(0, length);
    sizes.require_at_most(start + length, axis.size);
    parts.push_back(part_of(axis, start, length));
    start = start + length;
  }
  sizes.require_equal(start, axis.size);
  return parts;
}

/// The number of parts is fixed by the export. An `out=` form returns nothing, but is given as many tensors.
int64_t part_count(const Call& call) {
  return call.has("out") ? std::ssize(call.tensors("out")) : std::ssize(call.node().outputs);
}

/// Parts of `length`, the last perhaps shorter.
std::vector<Tensor> split_evenly(const Call& call, const Axis& axis, const Expr& length) {
  const auto full_parts = std::max<int64_t>(part_count(call) - 1, 0);
  const Expr last = axis.size - full_parts * length;
  if (axis.size != 0) {
    call.sizes().require_at_most(full_parts > 0 ? 1 : 0, last);
    call.sizes().require_at_most(last, length);
  }
  Shape lengths(full_parts, length);
  lengths.push_back(last);
  return split_into(axis, lengths, call.sizes());
}

/// The argument "indices", or the elements of a tensor that holds them.
Shape split_indices(const Call& call) {
  if (call.has("indices")) {
    return call.shape("indices");
  }
  const int64_t count = part_count(call) - 1;
  const Value given = call.sizes().conform(call.value("tensor_indices_or_sections"), {count});
  Shape indices;
  for (int64_t i = 0; i < count; ++i) {
    indices.push_back(read_integer(call, ir::slice(given, 0, i, 1)));
  }
  return indices;
}

/// Cuts at indices, or into "sections" whose lengths differ by at most 1.
std::vector<Tensor> tensor_split(const Call& call, const Axis& axis) {
  Shape cuts{0};
  if (call.has("sections")) {
    const int64_t sections = call.integer("sections");
    for (int64_t i = 1; i < sections; ++i) {
      cuts.push_back(i * floor_div(axis.size, sections) + min(i, mod(axis.size, sections)));
    }
  } else {
    for (const Expr& index : split_indices(call)) {
      cuts.push_back(clamp_bound(index, axis.size));
    }
  }
  cuts.push_back(axis.size);
  std::vector<Tensor> parts;
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    parts.push_back(part_of(axis, cuts[i], max(cuts[i + 1] - cuts[i], 0)));
  }
  return parts;
}

/// hsplit, vsplit and dsplit, whose sections must be equal. A vector is split along its one axis.
Lowering split_along(int position) {
  return [position](const Call& call) {
    const Tensor x = call.tensor("self");
    require_rank("self", x.rank(), 1);
    const int axis = std::min(position, x.rank() - 1);
    if (call.has("sections")) {
      call.sizes().require_equal(mod(x.shape()[axis], call.integer("sections")), 0);
    }
    return tensor_split(call, {x, axis, x.shape()[axis]});
  };
}

std::vector<Tensor> unbind(const Call& call) {
  const Axis axis = axis_of(call, call.tensor("self"));
  const int64_t count = part_count(call);
  call.sizes().require_equal(axis.size, count);
  std::vector<Tensor> parts;
  for (int64_t index = 0; index < count; ++index) {
    parts.push_back(selected(axis, index));
  }
  return parts;
}

/// A copy of `self` with `src` written to the part that `view_of` views.
Lowering scatter_into(Tensor (*view_of)(const Call&, const Tensor&)) {
  return [view_of](const Call& call) {
    const Tensor copy(call.value("self"));
    const Tensor part = view_of(call, copy);
    part.write(ir::cast(call.sizes().broadcast(call.value("src"), part.shape()), part.dtype()));
    return copy.read();
  };
}

}  // namespace

Tensor sliced(const Tensor& x, int axis, const Expr& start, const Expr& length, const Expr& step) {
  return x.view({
      .read = [=](const Value& base) { return ir::slice(base, axis, start, length, step); },
      .write_back = [=](const Value& base,
                        const Value& update) { return ir::overwrite(base, update, axis, start, step); },
  });
}

void define_slices(Operators& ops) {
  ops.view({"slice.Tensor"}, [](const Call& call) { return slice(call, call.tensor("self")); });
  ops.view({"select.int"}, [](const Call& call) { return select(call, call.tensor("self")); });
  ops.view({"narrow"}, narrow);
  ops.view({"unbind.int"}, unbind);
  ops.view({"split.Tensor", "unsafe_split.Tensor"}, [](const Call& call) {
    return split_evenly(call, axis_of(call, call.tensor("self")), call.size("split_size"));
  });
  ops.view({"chunk", "unsafe_chunk"}, [](const Call& call) {
    const Axis axis = axis_of(call, call.tensor("self"));
    return split_evenly(call, axis, ceil_div(axis.size, call.integer("chunks")));
  });
  ops.view({"split_with_sizes", "unsafe_split_with_sizes"}, [](const Call& call) {
    return split_into(axis_of(call, call.tensor("self")), call.shape("split_sizes"), call.sizes());
  });
  ops.view({"split.sizes"}, [](const Call& call) {
    return split_into(axis_of(call, call.tensor("self")), call.shape("split_size"), call.sizes());
  });
  ops.view({"tensor_split.sections", "tensor_split.indices", "tensor_split.tensor_indices_or_sections"},
           [](const Call& call) { return tensor_split(call, axis_of(call, call.tensor("self"))); });
  ops.view({"vsplit.int", "vsplit.array"}, split_along(0));
  ops.view({"hsplit.int", "hsplit.array"}, split_along(1));
  ops.view({"dsplit.int", "dsplit.array"}, split_along(2));

  ops.define({"slice_scatter"}, scatter_into(slice));
  ops.define({"select_scatter"}, scatter_into(select));
  ops.allow_any_dtype({"slice_scatter", "select_scatter"});
}

}  // namespace castiron::aten
