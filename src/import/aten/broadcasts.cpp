// Views that repeat their base along new axes, or along axes of size 1.
#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

std::vector<Tensor> broadcast_tensors(const Call& call) {
  std::vector<Tensor> tensors = call.tensors("tensors");
  Shape shape;
  for (const Tensor& x : tensors) {
    shape = call.sizes().broadcast_shapes(shape, x.shape());
  }
  for (Tensor& x : tensors) {
    x = expanded(x, shape, call.sizes());
  }
  return tensors;
}

/// With "xy", the first vector runs along the second axis, and the second along the first.
std::vector<Tensor> indexed_meshgrid(const Call& call) {
  std::vector<Tensor> grids = meshgrid(call.tensors("tensors"), call.sizes());
  if (call.text("indexing", "ij") == "xy") {
    std::ranges::transform(grids, grids.begin(), [](const Tensor& grid) { return transposed(grid, 0, 1); });
  }
  return grids;
}

}  // namespace

Tensor expanded(const Tensor& x, Shape shape, Sizes& sizes) {
  const int added = static_cast<int>(shape.size()) - x.rank();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1 && added >= 0 && axis >= added) {
      shape[axis] = x.shape()[axis - added];
    }
    sizes.require_at_most(0, shape[axis]);
  }
  const auto write_back = [&sizes](const Value& base, const Value& update) {
    if (sizes.example(element_count(update.shape())) != sizes.example(element_count(base.shape()))) {
      fail(
          "it writes to a view of an expanded tensor, whose elements share memory. Clone that tensor first.");
    }
    sizes.require_equal(element_count(update.shape()), element_count(base.shape()));
    return ir::reshape(update, base.shape());
  };
  return x.view({.read = [shape, &sizes](const Value& base) { return sizes.broadcast(base, shape); },
                 .write_back = write_back});
}

std::vector<Tensor> meshgrid(std::vector<Tensor> vectors, Sizes& sizes) {
  Shape shape;
  for (const Tensor& vector : vectors) {
    shape.push_back(element_count(vector.shape()));
  }
  for (int axis = 0; axis < std::ssize(vectors); ++axis) {
    const Shape alone = splice(Shape(shape.size(), 1), axis, 1, {shape[axis]});
    vectors[axis] = expanded(reshaped_view(vectors[axis], alone), shape, sizes);
  }
  return vectors;
}

void define_broadcasts(Operators& ops) {
  ops.view({"expand", "broadcast_to"},
           [](const Call& call) { return expanded(call.tensor("self"), call.shape("size"), call.sizes()); });
  ops.view({"expand_as"}, [](const Call& call) {
    return expanded(call.tensor("self"), call.tensor("other").shape(), call.sizes());
  });
  ops.view({"broadcast_tensors"}, broadcast_tensors);
  ops.view({"meshgrid", "meshgrid.indexing"}, indexed_meshgrid);
}

}  // namespace castiron::aten
