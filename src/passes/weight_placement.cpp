#include "passes/weight_placement.h"

#include <algorithm>
#include <functional>

#include "ir/index_analysis.h"

namespace castiron {
namespace {

using ir::Value;

struct Placer {
  Buffer buffer;
  const ir::Users& users;
  std::map<int, View> placements;

  // `position` says where each element of `value` goes.
  bool place(const Value& value, const Expr& position) {
    if (const auto* source = value.as<ir::Source>()) {
      const std::optional<Shape> strides = ir::strides_in(position, value.shape().size());
      if (strides) {
        placements[source->buffer.index] = {buffer, value.dtype(), position.offset(), value.shape(),
                                            *strides};
      }
      return strides.has_value();
    }
    if (std::ranges::any_of(value->inputs,
                            [&](const Value& input) { return users.at(input.node()).size() != 1; })) {
      return false;
    }
    if (const auto* concat = value.as<ir::Concat>()) {
      return place_parts(value, concat->axis, position);
    }
    if (const auto* view = value.as<ir::Reindex>()) {
      const Shape& base = value.input(0).shape();
      const std::optional<Shape> coordinates =
          ir::invert_position(flatten(view->index, base), value.shape(), flatten(coordinates_of(base), base));
      return coordinates && element_count(base) == element_count(value.shape()) &&
             (place(value.input(0), substitute_variables(position, *coordinates)) ||
              place_split(value, position));
    }
    return value.as<ir::Stored>() != nullptr && place(value.input(0), position);
  }

  // A permutation of a weight that splits its axes, as tiling does, is strided only in the split axes.
  bool place_split(const Value& view, const Expr& position) {
    const auto* source = view.input(0).as<ir::Source>();
    const std::optional<ir::Strided> from = ir::as_strided(view);
    const std::optional<Shape> to = ir::strides_in(position, view.shape().size());
    if (source == nullptr || !from || !to || !ir::is_injective(view)) {
      return false;
    }
    std::map<int64_t, int, std::greater<>> axes_by_stride;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.size(axis) != 1) {
        axes_by_stride.emplace(from->strides[axis].offset(), axis);
      }
    }
    View placement{buffer, view.dtype(), position.offset(), {}, {}};
    for (const auto& [stride, axis] : axes_by_stride) {
      placement.shape.push_back(view.size(axis));
      placement.strides.push_back((*to)[axis]);
    }
    placements[source->buffer.index] = placement;
    return true;
  }

  bool place_parts(const Value& concat, int axis, const Expr& position) {
    Expr start = 0;
    for (const Value& part : concat->inputs) {
      Shape coordinates = coordinates_of(part.shape());
      coordinates[axis] = coordinates[axis] + start;
      if (!place(part, substitute_variables(position, coordinates))) {
        return false;
      }
      start = start + part.size(axis);
    }
    return true;
  }
};

}  // namespace

std::optional<std::map<int, View>> place_weights(const Value& packed, Buffer buffer, const ir::Users& users) {
  Placer placer{buffer, users, {}};
  if (!placer.place(packed, flatten(coordinates_of(packed.shape()), packed.shape()))) {
    return std::nullopt;
  }
  return placer.placements;
}

}  // namespace castiron
