#include "passes/weight_placement.h"

#include <algorithm>

#include "ir/index_analysis.h"

namespace castiron {
namespace {

using ir::Value;

struct Cut {
  int axis = 0;
  Expr inner_size;
};

// An axis that `position` divides into equal tiles.
std::optional<Cut> find_tiled_axis(const Expr& position) {
  for (const Term& term : position.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.is_symbol()) {
        continue;
      }
      const Atom* axis = atom.left.atom();
      if (axis == nullptr || axis->kind != Atom::Kind::Variable) {
        return find_tiled_axis(atom.left);
      }
      if (atom.kind <= Atom::Kind::Mod && provably_divisible(axis->left, atom.right)) {
        return Cut{axis->id, atom.right};
      }
    }
  }
  return std::nullopt;
}

// Splits tiled axes in two until `position` is affine in the coordinates.
std::optional<View> as_view(Buffer buffer, DType dtype, const Shape& shape, const Expr& position) {
  if (std::optional<Shape> strides = ir::strides_in(position, shape.size())) {
    return View{buffer, dtype, position.offset(), shape, *std::move(strides)};
  }
  const std::optional<Cut> cut = find_tiled_axis(position);
  if (!cut) {
    return std::nullopt;
  }
  Shape finer = shape;
  finer[cut->axis] = floor_div(shape[cut->axis], cut->inner_size);
  finer.insert(finer.begin() + cut->axis + 1, cut->inner_size);
  const Shape coarse = unflatten(flatten(coordinates_of(finer), finer), shape);
  return as_view(buffer, dtype, finer, substitute_variables(position, coarse));
}

struct Placer {
  Buffer buffer;
  const ir::Users& users;
  std::map<int, View> placements;

  // `position` says where each element of `value` goes.
  bool place(const Value& value, const Expr& position) {
    if (const auto* source = value.as<ir::Source>()) {
      const std::optional<View> view = as_view(buffer, value.dtype(), value.shape(), position);
      return view && placements.emplace(source->buffer.index, *view).second;
    }
    if (std::ranges::any_of(value->inputs, [&](const Value& input) { return users.at(input.node()).size() != 1; })) {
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
             place(value.input(0), substitute_variables(position, *coordinates));
    }
    return value.as<ir::Stored>() != nullptr && place(value.input(0), position);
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
