// The compressor: a softmax for each channel pools a window of tokens into one row. An item takes kTileWidth
// channels.
#pragma once

#include "codegen/routines/compress_groups.h"

/// The softmax of one window, and the mean that it gives.
template <class Call>
struct PooledTile {
  using Number = typename decltype(Call::kv)::Number;
  using Tile = Row<Number, Call::kTileWidth>;
  static constexpr Int64 kTilesInRow = Window<Call>::kChannels / Call::kTileWidth;

  const Call& call;
  Window<Call> window;
  Int64 first_channel;
  Tile largest;
  Tile totals;
  Tile means;

  PooledTile(const Call& call, Window<Call> window, Int64 tile)
      : call(call), window(window), first_channel(tile * Call::kTileWidth) {
    Tile::each([&](int slot, int) { largest.slots[slot] = -infinity(); });
    for_each_element([&](int slot, Int64 element, Int64 bias) {
      largest.slots[slot] = op::maximum(largest.slots[slot], logit(element, bias));
    });
    for_each_element([&](int slot, Int64 element, Int64 bias) {
      const Number weight = weight_of(slot, element, bias);
      totals.slots[slot] += weight;
      means.slots[slot] += weight * widen(call.kv.data[element]);
    });
    Tile::each([&](int slot, int) { means.slots[slot] /= totals.slots[slot]; });
  }

  /// Calls `visit` with an element's slot, and its offsets in `kv` and `ape`.
  template <class Visit>
  void for_each_element(Visit visit) const {
#pragma unroll 1
    for (int place = window.first_place; place < window.kPlaces; ++place) {
      const Int64 elements = window.offset(place) + first_channel;
      const Int64 biases = window.bias_offset(place) + first_channel;
      Tile::each([&](int slot, int column) { visit(slot, elements + column, biases + column); });
    }
  }

  Number logit(Int64 element, Int64 bias) const {
    return widen(call.score.data[element]) + call.ape.data[bias];
  }

  Number weight_of(int slot, Int64 element, Int64 bias) const {
    return op::exp(logit(element, bias) - largest.slots[slot]);
  }
};

template <class Call>
void compress(const Call& call, Int64 item) {
  const Int64 row = item / PooledTile<Call>::kTilesInRow;
  const PooledTile<Call> tile(call, Window<Call>::of(call, row), item % PooledTile<Call>::kTilesInRow);
  tile.means.store(call.out.address(row, tile.first_channel));
}

template <class Call>
void add_window_gradients(const Call& call, const PooledTile<Call>& tile, Int64 row, Int64 part) {
  using Element = typename decltype(Call::kv)::Element;
  const typename PooledTile<Call>::Tile grad_out(call.grad_out.address(row, tile.first_channel));
  auto* const grad_ape = call.grad_ape_parts.address(part);
  tile.for_each_element([&](int slot, Int64 element, Int64 bias) {
    const auto grad_value =
        tile.weight_of(slot, element, bias) / tile.totals.slots[slot] * grad_out.slots[slot];
    const auto grad_logit = grad_value * (widen(call.kv.data[element]) - tile.means.slots[slot]);
    call.grad_kv.data[element] = narrow<Element>(grad_value);
    call.grad_score.data[element] = narrow<Element>(grad_logit);
    grad_ape[bias] += grad_logit;
  });
}

/// The first items each take one tile of all the rows of a part. The others each clear a span of tokens.
template <class Call>
void compress_backward(const Call& call, Int64 item) {
  using Pooled = PooledTile<Call>;
  const Int64 tile_items = call.grad_ape_parts.sizes[0] * Pooled::kTilesInRow;
  if (item >= tile_items) {
    clear_unused_gradients(call, item - tile_items);
    return;
  }

  const Int64 part = item / Pooled::kTilesInRow;
  const Int64 tile = item % Pooled::kTilesInRow;
  for (int place = 0; place < Window<Call>::kPlaces; ++place) {
    const Int64 offset = Window<Call>::bias_offset(place) + tile * Call::kTileWidth;
    typename Pooled::Tile{}.store(call.grad_ape_parts.address(part) + offset);
  }
  const RowRange rows = rows_of_part(call, part);
  for (Int64 row = rows.first; row < rows.end; ++row) {
    add_window_gradients(call, Pooled(call, Window<Call>::of(call, row), tile), row, part);
  }
}
