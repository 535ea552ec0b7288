#include "import/input_layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/builder.h"

namespace castiron {

std::vector<int> permuted_axis_order(const exported::TensorRecord& record, const aten::Sizes& sizes) {
  const auto size = [&](int axis) { return sizes.example(record.sizes[axis]); };
  const auto stride = [&](int axis) { return sizes.example(record.strides[axis]); };
  const auto is_dense_in = [&](const std::vector<int>& order) {
    Expr expected = 1;
    for (const int axis : std::views::reverse(order)) {
      if (size(axis) > 1 && stride(axis) != expected) {
        return false;
      }
      expected = expected * size(axis);
    }
    return true;
  };
  std::vector<int> order(record.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_dense_in(order)) {
    return {};
  }
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-Expr(stride(axis)), axis); });
  return is_dense_in(order) ? order : std::vector<int>();
}

ir::Value read_input(const InputSpec& spec, int index) {
  Shape in_memory = spec.shape;
  Shape coordinates = coordinates_of(spec.shape);
  const Shape at = coordinates;
  for (size_t i = 0; i < spec.axis_order.size(); ++i) {
    in_memory[i] = spec.shape[spec.axis_order[i]];
    coordinates[i] = at[spec.axis_order[i]];
  }
  return ir::reindex(ir::source({Space::Input, index}, spec.dtype, in_memory), spec.shape, coordinates);
}

}  // namespace castiron
