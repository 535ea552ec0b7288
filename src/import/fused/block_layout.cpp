#include "import/fused/block_layout.h"

#include "base/error.h"
#include "ir/grouped_matmul.h"

namespace castiron::aten {
namespace {

// A swizzled tile has 128 rows of 4 scales, stored as [row % 32, row / 32, column].
constexpr int kTileRows = 128;
constexpr int kTileColumns = 4;
constexpr int kInterleavedRows = 32;
constexpr int kTileBytes = kTileRows * kTileColumns;

/// The order of axes, its own inverse, between [matrices, row tiles, 4, 32, column tiles, 4] and memory.
Value with_tiles_swizzled(const Value& x) {
  return ir::permute(x, {0, 1, 4, 3, 2, 5});
}

/// Moves an axis to the end, or with `back` from there.
Value with_axis_last(const Value& x, int axis, bool back = false) {
  std::vector<int> order = axis_range(0, x.rank());
  const auto first = order.begin() + axis;
  std::rotate(first, back ? order.end() - 1 : first + 1, order.end());
  return ir::permute(x, order);
}

/// Scales, seen as matrices whose columns are the slots.
struct ScaleMatrices {
  Shape shape;  ///< With the slots last.
  Expr count;
  Expr rows;

  ScaleMatrices(const Shape& tensor, int axis) : shape(splice(tensor, axis, 1, {})) {
    rows = shape.empty() ? 1 : shape.back();
    count = shape.empty() ? 1 : element_count(std::span(shape).first(shape.size() - 1));
    shape.push_back(tensor[axis]);
  }

  Expr row_tiles() const { return ceil_div(rows, kTileRows); }
};

/// The last entry of `firsts` only ends the one before. So whatever lies beyond it counts to that.
Value range_holding(const Value& firsts, const Expr& length) {
  return ir::stored(ir::group_of_each(ir::slice(firsts, 0, 1, firsts.size(0) - 2), length));
}

}  // namespace

BlockLayout::BlockLayout(Shape shape, int axis, int block, bool is_swizzled, const Value& ends)
    : shape_(std::move(shape)), axis_(axis), block_(block), is_swizzled_(is_swizzled) {
  if (!ends) {
    return;
  }
  if (shape_.size() != 2) {
    fail("only a matrix can be quantised in groups, but this tensor has {} axes", shape_.size());
  }
  groups_ = Groups::of_ends(ends, shape_[axis]);
  first_positions_ = ir::stored(groups_->bounds());
  const Expr count = groups_->count() + 1;
  const Value lengths = ir::slice(first_positions_, 0, 1, count) - ir::slice(first_positions_, 0, 0, count);
  const int aligned_length = block * slot_alignment();
  first_slots_ =
      ir::stored(sums_before((lengths + (aligned_length - 1)) / aligned_length * slot_alignment()));
}

int BlockLayout::slot_alignment() const {
  return is_swizzled_ ? kTileColumns : 1;
}

Expr BlockLayout::slot_count() const {
  return (ceil_div(shape_[axis_], block_ * slot_alignment()) + (groups_ ? groups_->count() : 0)) *
         slot_alignment();
}

Value BlockLayout::largest_in_blocks(const Value& magnitudes) const {
  const Expr slots = slot_count();
  const Value zero = constant_like(magnitudes, 0);
  Value whole_blocks;
  if (groups_) {
    const Value group = range_holding(first_slots_, slots);
    const auto by_slot = [&](const Value& x) { return ir::reshape(x, {slots, 1}); };
    const Value first =
        lookup(first_positions_, group) + (counting(slots) - lookup(first_slots_, group)) * block_;
    const Value position = by_slot(first) + counting(block_);
    const Value exists = less(position, by_slot(lookup(first_positions_, group + 1)));
    // Beyond a group's end, a block takes the first position that holds nothing.
    const Value taken = ir::stored(flattened(where(exists, position, ir::iota(shape_[axis_]))));
    whole_blocks = where(along_axis(less(taken, ir::iota(shape_[axis_])), axis_, 2),
                         take_clamped(magnitudes, axis_, taken), zero);
  } else {
    whole_blocks = ir::pad(magnitudes, axis_, 0, slots * block_ - shape_[axis_], zero);
  }
  const Value blocks = ir::reshape(whole_blocks, splice(shape_, axis_, 1, {slots, block_}));
  return ir::reshape(ir::reduce(ReduceOp::Maximum, blocks, {axis_ + 1}), splice(shape_, axis_, 1, {slots}));
}

Value BlockLayout::spread(const Value& scales) const {
  if (!groups_) {
    Shape index = coordinates_of(shape_);
    index[axis_] = floor_div(index[axis_], block_);
    return ir::reindex(scales, shape_, index);
  }
  const Expr& length = shape_[axis_];
  const Value group = range_holding(first_positions_, length);
  const Value slot =
      ir::stored(lookup(first_slots_, group) + (counting(length) - lookup(first_positions_, group)) / block_);
  return where(along_axis(less(slot, ir::iota(scales.size(axis_))), axis_, 2),
               take_clamped(scales, axis_, slot),
               constant_like(scales, std::numeric_limits<double>::quiet_NaN()));
}

Value BlockLayout::scales_of_runs(const Value& scales, int run) const {
  const Shape shape{scales.size(0) * (block_ / run), scales.size(1)};
  const Shape at = coordinates_of(shape);
  return ir::reindex(scales, shape, {floor_div(at[0], block_ / run), at[1]});
}

Value BlockLayout::origins(const Value& starts, int run) const {
  return groups_ ? starts : first_runs(starts, run) * run;
}

Value BlockLayout::first_runs(const Value& starts, int run) const {
  const int runs_in_block = block_ / run;
  return groups_ ? ir::slice(first_slots_, 0, 0, starts.size(0)) * runs_in_block : starts / run;
}

Value BlockLayout::places_of_tiles(const Expr& row_tiles, const Expr& column_tiles) const {
  const Expr count = first_slots_.size(0) - 1;
  const Value starts = minimum(ir::slice(first_slots_, 0, 0, count) / kTileColumns, ir::iota(column_tiles));
  const Value firsts = ir::stored(ir::pad(starts, 0, 0, 1, ir::iota(column_tiles)));
  const Value group = range_holding(firsts, column_tiles);
  const Value first = lookup(firsts, group);
  const Value width = lookup(firsts, group + 1) - first;
  return flattened(first * ir::iota(row_tiles) + positions_along({row_tiles, 1}, 0) * width +
                   (counting(column_tiles) - first));
}

Value BlockLayout::stored_form(const Value& scales) const {
  if (!is_swizzled_) {
    return scales;
  }
  const ScaleMatrices matrices(scales.shape(), axis_);
  const Expr column_tiles = floor_div(slot_count(), kTileColumns);
  // Slots that no block fills have scales of zero already.
  const Value rows =
      ir::reshape(with_axis_last(scales, axis_), {matrices.count, matrices.rows, slot_count()});
  const Value padded =
      ir::pad(rows, 1, 0, matrices.row_tiles() * kTileRows - matrices.rows, constant_like(scales, 0));
  const Value tiles = with_tiles_swizzled(
      ir::reshape(padded, {matrices.count, matrices.row_tiles(), kTileRows / kInterleavedRows,
                           kInterleavedRows, column_tiles, kTileColumns}));
  if (!groups_) {
    return flattened(tiles);
  }
  return flattened(moved_to(ir::reshape(tiles, {matrices.row_tiles() * column_tiles, kTileBytes}),
                            places_of_tiles(matrices.row_tiles(), column_tiles)));
}

Value BlockLayout::plain_form(const Value& stored, Sizes& sizes) const {
  if (!is_swizzled_) {
    sizes.require_at_most(ceil_div(shape_[axis_], block_), stored.size(axis_));
    return sizes.conform(stored, splice(shape_, axis_, 1, {stored.size(axis_)}));
  }
  ScaleMatrices matrices(shape_, axis_);
  if (element_count(shape_) == 0) {
    return ir::constant(0.0, stored.dtype(), shape_);
  }
  // With groups, the scales may stop short of the most that any groups could need.
  const Expr fewest_column_tiles = ceil_div(shape_[axis_], block_ * kTileColumns);
  const Expr column_bytes = matrices.count * matrices.row_tiles() * kTileBytes;
  sizes.require_at_most(fewest_column_tiles * column_bytes, stored.size(0));
  const Expr column_tiles = groups_ ? max(floor_div(stored.size(0), column_bytes), 1) : fewest_column_tiles;

  Value tiles = ir::slice(stored, 0, 0, column_tiles * column_bytes);
  if (groups_) {
    tiles = take_clamped(ir::reshape(tiles, {matrices.row_tiles() * column_tiles, kTileBytes}), 0,
                         places_of_tiles(matrices.row_tiles(), column_tiles));
  }
  tiles = ir::reshape(tiles, {matrices.count, matrices.row_tiles(), column_tiles, kInterleavedRows,
                              kTileRows / kInterleavedRows, kTileColumns});
  matrices.shape.back() = column_tiles * kTileColumns;
  const Value padded = ir::reshape(with_tiles_swizzled(tiles),
                                   {matrices.count, matrices.row_tiles() * kTileRows, matrices.shape.back()});
  return with_axis_last(ir::reshape(ir::slice(padded, 1, 0, matrices.rows), matrices.shape), axis_,
                        /*back=*/true);
}

}  // namespace castiron::aten
