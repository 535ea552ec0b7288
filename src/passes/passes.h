// Graph-to-graph passes, and the order in which they run. Dead code goes by itself: see ir/graph.h.
#pragma once

#include <span>

#include "ir/graph.h"
#include "passes/capabilities.h"
#include "passes/hoist_constants.h"

namespace castiron {

/// Runs the passes that hold for all sizes, and so settles how weights are stored.
HoistedProgram optimize(ir::Graph graph, const Signature& signature, const Capabilities& capabilities);

/// Merges nodes that compute the same thing, such as the mask that every layer derives again.
ir::Graph eliminate_common_subexpressions(const ir::Graph& graph);

/// Spells out, as matmuls and a softmax, each attention that the back end has no kernel for.
ir::Graph decompose_attention(const ir::Graph& graph, const Capabilities& capabilities);

/// Where an attention's keys and values repeat each head, as after `repeat_kv`, makes the queries share them.
ir::Graph group_attention_heads(const ir::Graph& graph);

/// Turns each attention's mask, as far as it can, into the causal flag and a range of keys for each query, so
/// that the kernel skips the others. A range is proved from the mask's ops, or else measured at run time.
ir::Graph find_key_ranges(const ir::Graph& graph);

/// A convolution's result is channels-last, under a view in PyTorch's order. This moves such views past the
/// elementwise ops, joins and pads that follow, so that what is stored between convolutions is never
/// transposed.
ir::Graph keep_channels_last(const ir::Graph& graph);

/// Turns 3-d convolutions in a half type into 2-d ones, and transposed ones into ordinary ones where it can.
ir::Graph recast_convolutions(const ir::Graph& graph);

/// Spells out each convolution that the back end has no kernel for, as a matmul over its unfolded windows; if
/// depthwise, as a sum over its taps; or if transposed, as a matmul whose windows are then added up.
ir::Graph decompose_convolutions(const ir::Graph& graph, const Capabilities& capabilities);

/// Makes each convolution two-dimensional, with no bias, and with operands that a kernel can read in place.
/// It takes no transposed one. A direct one's weight is a view of a stored [taps..., channels, filters].
ir::Graph fit_convolutions(const ir::Graph& graph, const Capabilities& capabilities);

/// Leaves each convolution with no bias and in its compute type. Its x is strided, with adjacent channels,
/// and holds every position that a window reads. Its weight is a view of a stored [groups, tiles, taps...,
/// channels / groups, `tile_filters`], in which zeros fill up each group's last tile.
ir::Graph tile_convolutions(const ir::Graph& graph, int64_t tile_filters);

/// Turns tiny matmuls into elementwise ops, so that they fuse. Where the library lacks a dtype, widens the
/// operands or, failing that, spells out the sum of products.
ir::Graph decompose_matmuls(const ir::Graph& graph, const Capabilities& capabilities);

/// Where only some rows of a result are read, such as a sequence's last token, computes only those rows of
/// the matmuls, norms and elementwise ops before it.
ir::Graph drop_unused_rows(const ir::Graph& graph);

/// Turns writes to parts of an input or buffer, and long chains of overwrites, into scatters on the whole
/// tensor, which the planner runs in place.
ir::Graph write_in_place(const ir::Graph& graph);

/// Reduces rows that are few and long at `sizes` in two rounds, so that the first has work for every
/// processor.
ir::Graph split_reductions(const ir::Graph& graph, std::span<const int64_t> sizes);

/// Puts the elements of a scatter that meet side by side, by sorting them or by redirecting them.
ir::Graph sort_scatters(const ir::Graph& graph);

/// Makes one matmul of several that multiply the same input by different weights, such as Q, K and V, or the
/// two sides of a gate.
ir::Graph join_matmuls(const ir::Graph& graph);

/// Decides which matmuls are fused, and gives each matmul and attention operands that its kernel can read in
/// place: a strided view where that will do, and otherwise a stored copy.
ir::Graph choose_layouts(const ir::Graph& graph, const Capabilities& capabilities);

/// Gives each grouped matmul operands that its kernel can read in place. Where the back end lacks a dtype,
/// widens them or, failing that, spells out the sum of products.
ir::Graph fit_grouped_matmuls(const ir::Graph& graph, const Capabilities& capabilities);

/// Cuts the sums of fused matmuls that are too small to fill the device at `sizes`. The parts are a batch,
/// and adding them up is ordinary elementwise work, in a fixed order.
ir::Graph split_matmuls(const ir::Graph& graph, const Capabilities& capabilities,
                        std::span<const int64_t> sizes);

/// Gives a fused matmul the elementwise ops between it and a norm. Its epilogue loads a residual while it
/// multiplies, where the norm would wait for it.
ir::Graph finish_in_epilogues(const ir::Graph& graph);

}  // namespace castiron
