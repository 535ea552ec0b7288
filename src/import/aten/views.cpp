// Views that cover all of their base: reshapes and permutations.
#include "import/aten/views.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

/// `shape`, with a size of -1 replaced by the one that makes `count` elements.
Shape infer_shape(Shape shape, const Expr& count, Sizes& sizes) {
  if (const auto unknown = std::ranges::find(shape, Expr(-1)); unknown != shape.end()) {
    *unknown = 1;
    const Expr known = element_count(shape);
    sizes.require_at_most(1, known);
    *unknown = floor_div(count, known);
  }
  for (const Expr& size : shape) {
    sizes.require_at_most(0, size);
  }
  sizes.require_equal(element_count(shape), count);
  return shape;
}

Tensor view_with_shape(const Call& call, const Shape& shape) {
  const Tensor x = call.tensor("self");
  return reshaped_view(x, infer_shape(shape, element_count(x.shape()), call.sizes()));
}

bool is_contiguous(const exported::TensorRecord& record, const Sizes& sizes) {
  Expr dense_stride = 1;
  bool contiguous = true;
  for (size_t axis = record.sizes.size(); axis-- > 0;) {
    const int64_t size = sizes.example(record.sizes[axis]);
    contiguous = contiguous && (size == 1 || dense_stride == sizes.example(record.strides[axis]));
    dense_stride = dense_stride * size;
  }
  return contiguous || dense_stride == 0;
}

Tensor reshape(const Call& call, const Shape& shape) {
  const Tensor x = call.tensor("self");
  Sizes& sizes = call.sizes();
  // A view is contiguous exactly if its base is, and a copy always is.
  const bool aliases =
      is_contiguous(call.record_of("self"), sizes) || !is_contiguous(call.result_record(), sizes);
  return view_or_copy(call, reshaping(x, infer_shape(shape, element_count(x.shape()), sizes)), aliases);
}

Tensor flatten(const Call& call) {
  const Tensor x = call.tensor("self");
  if (x.rank() == 0) {
    return reshaped_view(x, {1});
  }
  const int first = call.axis("start_dim", x.rank(), 0);
  const int count = call.axis("end_dim", x.rank(), -1) - first + 1;
  if (count < 1) {
    fail("start_dim comes after end_dim");
  }
  return reshape(
      call, splice(x.shape(), first, count, {element_count(std::span(x.shape()).subspan(first, count))}));
}

Tensor unflatten(const Call& call) {
  const Tensor x = call.tensor("self");
  require_rank("self", x.rank(), 1);
  const int axis = call.axis("dim", x.rank());
  return reshaped_view(
      x, splice(x.shape(), axis, 1, infer_shape(call.shape("sizes"), x.shape()[axis], call.sizes())));
}

Tensor squeeze(const Call& call) {
  const Tensor x = call.tensor("self");
  const std::vector<int> candidates = call.has("dim") ? call.axes("dim", x.rank()) : axis_range(0, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(candidates, axis) == 0 || !call.sizes().decide_is_one(x.shape()[axis])) {
      shape.push_back(x.shape()[axis]);
    }
  }
  return reshaped_view(x, shape);
}

Lowering transpose_named(std::string_view first, std::string_view second) {
  return [first, second](const Call& call) {
    const Tensor x = call.tensor("self");
    return transposed(x, call.axis(first, x.rank()), call.axis(second, x.rank()));
  };
}

Tensor movedim(const Call& call) {
  const Tensor x = call.tensor("self");
  const std::vector<int> sources = call.axes("source", x.rank());
  const std::vector<int> destinations = call.axes("destination", x.rank());
  if (sources.size() != destinations.size()) {
    fail("'source' has {} axes, but 'destination' has {}", sources.size(), destinations.size());
  }
  std::vector<int> unmoved = axis_range(0, x.rank());
  std::erase_if(unmoved, [&](int axis) { return std::ranges::count(sources, axis) > 0; });
  auto next_unmoved = unmoved.begin();
  std::vector<int> order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto moved = std::ranges::find(destinations, axis);
    order.push_back(moved != destinations.end() ? sources[moved - destinations.begin()] : *next_unmoved++);
  }
  return permuted(x, order);
}

Lowering at_least(int rank) {
  return [rank](const Call& call) {
    std::vector<Tensor> tensors =
        call.has("self") ? std::vector{call.tensor("self")} : call.tensors("tensors");
    for (Tensor& x : tensors) {
      x = reshaped_view(x, shape_of_rank(x.shape(), rank));
    }
    return tensors;
  };
}

}  // namespace

View reshaping(const Tensor& x, const Shape& shape) {
  return {.read = [shape](const Value& base) { return ir::reshape(base, shape); },
          .write_back = [original = x.shape()](
                            const Value&, const Value& update) { return ir::reshape(update, original); }};
}

Tensor reshaped_view(const Tensor& x, const Shape& shape) {
  return x.view(reshaping(x, shape));
}

Tensor permuted(const Tensor& x, const std::vector<int>& order) {
  if (std::ssize(order) != x.rank()) {
    fail("expected an order of {} axes, but got {}", x.rank(), order.size());
  }
  std::vector<int> inverse(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) {
    inverse[order[axis]] = axis;
  }
  return x.view(
      {.read = [order](const Value& base) { return ir::permute(base, order); },
       .write_back = [inverse](const Value&, const Value& update) { return ir::permute(update, inverse); }});
}

Tensor transposed(const Tensor& x, int first, int second) {
  std::vector<int> order = axis_range(0, x.rank());
  if (x.rank() >= 2) {
    std::swap(order[first], order[second]);
  }
  return permuted(x, order);
}

Tensor matrix_transposed(const Tensor& x) {
  return transposed(x, x.rank() - 2, x.rank() - 1);
}

Shape shape_of_rank(Shape shape, int rank) {
  while (std::ssize(shape) < rank) {
    shape.insert(shape.size() == 2 ? shape.end() : shape.begin(), 1);
  }
  return shape;
}

Tensor view_or_copy(const Call& call, View view, bool aliases) {
  const Tensor x = call.tensor("self");
  // The stride of an axis of size 1 does not matter, so at that size PyTorch may alias where the export
  // copied.
  const auto forbid_size_one = [aliases, shape = x.shape(), &sizes = call.sizes()] {
    for (const Expr& size : aliases ? Shape{} : shape) {
      sizes.decide_is_one(size);
    }
  };
  return x.view_or_copy(std::move(view), aliases, forbid_size_one);
}

void define_views(Operators& ops) {
  ops.view({"alias", "detach", "data", "lift", "lift_fresh", "pin_memory", "requires_grad_", "positive",
            "resolve_conj", "resolve_neg"},
           [](const Call& call) { return call.tensor("self"); });

  ops.view({"view", "_unsafe_view", "_reshape_alias"},
           [](const Call& call) { return view_with_shape(call, call.shape("size")); });
  ops.view({"view_as"}, [](const Call& call) { return view_with_shape(call, call.tensor("other").shape()); });
  ops.view({"reshape"}, [](const Call& call) { return reshape(call, call.shape("shape")); });
  ops.view({"reshape_as"}, [](const Call& call) { return reshape(call, call.tensor("other").shape()); });
  ops.define({"_reshape_copy"},
             [](const Call& call) { return view_with_shape(call, call.shape("size")).read(); });
  ops.view({"flatten.using_ints"}, flatten);
  ops.view({"ravel"}, [](const Call& call) {
    const Tensor x = call.tensor("self");
    return view_or_copy(call, reshaping(x, {element_count(x.shape())}),
                        is_contiguous(call.record_of("self"), call.sizes()));
  });
  ops.view({"atleast_1d", "atleast_1d.Sequence"}, at_least(1));
  ops.view({"atleast_2d", "atleast_2d.Sequence"}, at_least(2));
  ops.view({"atleast_3d", "atleast_3d.Sequence"}, at_least(3));
  ops.view({"unflatten.int"}, unflatten);
  ops.view({"squeeze", "squeeze.dim", "squeeze.dims"}, squeeze);
  ops.view({"unsqueeze"}, [](const Call& call) {
    const Tensor x = call.tensor("self");
    return reshaped_view(x, splice(x.shape(), call.axis("dim", x.rank() + 1), 0, {1}));
  });

  ops.view({"permute"}, [](const Call& call) {
    const Tensor x = call.tensor("self");
    return permuted(x, call.axes("dims", x.rank()));
  });
  ops.view({"transpose.int", "swapdims"}, transpose_named("dim0", "dim1"));
  ops.view({"swapaxes"}, transpose_named("axis0", "axis1"));
  ops.view({"t", "mT"}, [](const Call& call) { return matrix_transposed(call.tensor("self")); });
  ops.view({"numpy_T"}, [](const Call& call) {
    const Tensor x = call.tensor("self");
    std::vector<int> order = axis_range(0, x.rank());
    std::ranges::reverse(order);
    return permuted(x, order);
  });
  ops.view({"movedim.int", "movedim.intlist", "moveaxis.int", "moveaxis.intlist"}, movedim);
}

}  // namespace castiron::aten
