// The graph as text, for CASTIRON_DEBUG=graph.
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/overloaded.h"
#include "ir/graph.h"
#include "ir/routine.h"

namespace castiron::ir {
namespace {

std::string describe(Buffer buffer) {
  constexpr std::array kSpaces{"input", "output", "weight", "state", "scratch"};
  return fmt::format("{}{}", kSpaces.at(static_cast<size_t>(buffer.space)), buffer.index);
}

std::string describe(const Op& op) {
  return std::visit(
      Overloaded{
          [](const Source& source) { return describe(source.buffer); },
          [](const Constant& constant) {
            return std::visit([](auto number) { return fmt::format("{}", number); }, constant.value);
          },
          [](const Iota& iota) { return "iota " + to_string(iota.value); },
          [](const Elementwise& elementwise) { return std::string(facts_of(elementwise.op).name); },
          [](const Reindex& reindex) { return "reindex " + to_string(reindex.index); },
          [](const Gather& gather) { return "gather " + to_string(gather.index); },
          [](const Concat& concat) { return fmt::format("concat axis={}", concat.axis); },
          [](const Overwrite& overwrite) {
            return fmt::format("overwrite axis={} start={} step={}", overwrite.axis,
                               to_string(overwrite.start), to_string(overwrite.step));
          },
          [](const Scatter& scatter) {
            return fmt::format("scatter {} {}", to_string(scatter.index),
                               scatter.combine ? name_of(*scatter.combine) : "replace");
          },
          [](const Scan& scan) { return fmt::format("scan {}", name_of(scan.op)); },
          [](const Argsort& sort) { return fmt::format("argsort descending={}", sort.descending); },
          [](const Convolution& convolution) {
            return fmt::format("convolution groups={} transposed={}", convolution.groups,
                               convolution.transposed);
          },
          [](const Reduce& reduce) { return fmt::format("reduce {}", name_of(reduce.op)); },
          [](const Matmul& matmul) { return fmt::format("matmul fused={}", matmul.fused); },
          [](const GroupedMatmul& matmul) {
            return fmt::format("grouped_matmul axis={} fused={}",
                               matmul.axis == GroupedMatmul::Axis::Rows ? "rows" : "depth", matmul.fused);
          },
          [](const Attention& attention) {
            return fmt::format("attention scale={} causal={}", attention.scale, attention.causal);
          },
          [](const Routine& routine) {
            return fmt::format("{}.{}", routine.call->name, routine.call->results[routine.result].name);
          },
          [](const Stored&) { return std::string("stored"); },
      },
      op);
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  std::unordered_map<const Node*, size_t> numbers;
  for (const Value& value : sorted_nodes(graph)) {
    const size_t number = numbers.size();
    numbers.emplace(value.node(), number);
    text += fmt::format("%{}: {}{} = {}", number, name_of(value.dtype()), to_string(value.shape()),
                        describe(value->op));
    for (const Value& input : value->inputs) {
      text += fmt::format(" %{}", numbers.at(input.node()));
    }
    text += fmt::format("  # {}\n", value->origin);
  }
  for (const Write& write : graph.writes) {
    text += fmt::format("write {} %{}\n", describe(write.target), numbers.at(write.value.node()));
  }
  for (const Value& output : graph.outputs) {
    text += fmt::format("return %{}\n", numbers.at(output.node()));
  }
  return text;
}

}  // namespace castiron::ir
