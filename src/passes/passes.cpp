#include "passes/passes.h"

#include "base/switches.h"

namespace castiron {

HoistedProgram optimize(ir::Graph graph, const Signature& signature, const Capabilities& capabilities) {
  graph = ir::rewrite(graph, [&](const ir::Value& node, const ir::Value&) {
    return node.as<ir::Routine>() != nullptr ? capabilities.recast_routine(node) : node;
  });
  graph = decompose_attention(graph, capabilities);
  graph = group_attention_heads(graph);
  if (enabled("key-ranges")) {
    graph = find_key_ranges(graph);  // Only the kernels know ranges, so this comes after decomposing.
  }
  if (enabled("channels-last")) {
    graph = keep_channels_last(graph);
  }
  if (!capabilities.tile_filters && enabled("recast-convolutions")) {
    graph = recast_convolutions(graph);  // Its views would hide from the above that channels are last.
  }
  graph = decompose_convolutions(graph, capabilities);
  graph = capabilities.tile_filters ? tile_convolutions(graph, *capabilities.tile_filters)
                                    : fit_convolutions(graph, capabilities);
  graph = decompose_matmuls(graph, capabilities);  // Decomposed attentions and convolutions add some.
  graph = write_in_place(graph);
  if (enabled("drop-unused-rows")) {
    graph = drop_unused_rows(graph);
  }
  if (capabilities.scatters_in_parallel) {
    graph = sort_scatters(graph);  // Layers that write to the same positions then come to share one sort.
  }
  if (enabled("common-subexpressions")) {
    graph = eliminate_common_subexpressions(graph);
  }
  if (enabled("join-matmuls")) {
    graph = join_matmuls(graph);  // Finds shared inputs only once they have been merged.
  }
  graph = fit_grouped_matmuls(graph, capabilities);
  graph = choose_layouts(graph, capabilities);  // Later passes must keep the operands of both strided.
  if (enabled("common-subexpressions")) {
    graph = eliminate_common_subexpressions(graph);  // Two users of an operand may have asked for one copy.
  }
  return hoist_constants(graph, signature);
}

}  // namespace castiron
