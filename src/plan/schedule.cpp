#include "plan/schedule.h"

#include "base/error.h"
#include "ir/index_analysis.h"
#include "plan/grouped_epilogues.h"
#include "plan/in_place.h"
#include "plan/memory.h"
#include "plan/merge.h"

namespace castiron {

using ir::Value;

std::optional<Buffer> Schedule::buffer_of(const Value& value) const {
  const auto found = buffers.find(value.node());
  return found != buffers.end() ? std::optional(found->second) : std::nullopt;
}

View Schedule::view_of(const Value& value) const {
  const std::optional<ir::Strided> strided = ir::as_strided(value);
  if (!strided) {
    internal_error("an operand was left without a strided layout");
  }
  return {buffers.at(strided->base.node()), value.dtype(), strided->offset, value.shape(), strided->strides};
}

Schedule schedule(const ir::Graph& graph, std::span<const int64_t> typical_sizes) {
  Schedule result;
  result.typical_sizes.assign(typical_sizes.begin(), typical_sizes.end());
  for (const Value& node : ir::sorted_nodes(graph)) {
    if (const auto* source = node.as<ir::Source>()) {
      result.buffers.emplace(node.node(), source->buffer);
    }
  }

  // Results are computed straight into their buffers, unless they already live in another.
  const auto pin = [&](const Value& value, Buffer buffer) {
    const Value base = ir::without_reshape(value);
    Value pinned = result.buffers.contains(base.node()) ? copy_of(value) : base;
    result.buffers.emplace(pinned.node(), buffer);
    return pinned;
  };
  ir::Graph pinned;
  for (const ir::Write& write : graph.writes) {  // First, so that it is an output that gets a copy.
    if (element_count(write.value.shape()) != 0) {
      pinned.writes.push_back({write.target, pin(write.value, write.target)});
    }
  }
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    if (element_count(graph.outputs[output].shape()) != 0) {
      pinned.outputs.push_back(pin(graph.outputs[output], {Space::Output, output}));
    }
  }

  Fusion fusion = fuse(pinned, typical_sizes);
  result.groups = std::move(fusion.groups);
  result.unrolled = std::move(fusion.unrolled);
  place_updates(result, pinned.writes);
  merge_grouped_epilogues(result);
  merge_groups(result);
  assign_scratch(result);
  return result;
}

}  // namespace castiron
