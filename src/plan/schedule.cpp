#include "plan/schedule.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "ir/index_analysis.h"
#include "plan/memory.h"

namespace castiron {
namespace {

using ir::Value;

// Unlike ir::stored, this always makes a node of its own.
Value copy_of(const Value& value) {
  Value copy(ir::Stored{}, value.dtype(), value.shape(), {value});
  ir::set_origin(copy, value->origin);
  return copy;
}

}  // namespace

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
  std::set<Buffer> sources;
  for (const Value& node : ir::sorted_nodes(graph)) {
    if (const auto* source = node.as<ir::Source>()) {
      result.buffers.emplace(node.node(), source->buffer);
      sources.insert(source->buffer);
    }
  }

  // Results are computed straight into their buffers, unless they already live in another.
  ir::Graph pinned;
  const auto pin = [&](const Value& value, Buffer buffer) {
    if (element_count(value.shape()) == 0) {
      return;
    }
    const Value base = ir::without_reshape(value);
    pinned.outputs.push_back(result.buffers.contains(base.node()) ? copy_of(value) : base);
    result.buffers.emplace(pinned.outputs.back().node(), buffer);
  };
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    pin(graph.outputs[output], {Space::Output, output});
  }

  // A buffer that the program also reads is overwritten last, from a copy, once nothing needs its old
  // contents.
  std::vector<ir::Write> deferred;
  for (const ir::Write& write : graph.writes) {
    if (sources.contains(write.target)) {
      pinned.outputs.push_back(copy_of(write.value));
      deferred.push_back({write.target, copy_of(pinned.outputs.back())});
    } else {
      pin(write.value, write.target);
    }
  }
  for (const ir::Write& write : deferred) {
    pin(write.value, write.target);
  }

  result.groups = fuse(pinned);
  assign_scratch(result);
  return result;
}

}  // namespace castiron
