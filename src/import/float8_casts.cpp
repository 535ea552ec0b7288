#include "import/float8_casts.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "ir/builder.h"

namespace castiron {
namespace {

using ir::ScalarOp;
using ir::Value;

bool casts_to_e4m3(const Value& node) {
  const auto* elementwise = node.as<ir::Elementwise>();
  return elementwise != nullptr && elementwise->op == ScalarOp::Cast && node.dtype() == DType::Float8E4M3;
}

// Major and minor, or zeros if the program does not say.
std::pair<int, int> release_of(std::string_view graph_json) {
  const nlohmann::json version = nlohmann::json::parse(graph_json)["torch_version"];
  std::istringstream text(version.is_string() ? version.get<std::string>() : "");
  std::pair<int, int> release;
  char dot = 0;
  text >> release.first >> dot >> release.second;
  return release;
}

Value saturating(const Value& cast) {
  constexpr double kLargest = 448;
  const Value x = ir::convert(cast.input(0), DType::Float32);
  const Value capped = ir::elementwise(ScalarOp::Minimum, {x, ir::constant(kLargest, x.dtype())});
  return ir::cast(ir::elementwise(ScalarOp::Maximum, {capped, ir::constant(-kLargest, x.dtype())}),
                  cast.dtype());
}

}  // namespace

ir::Graph with_float8_casts_of_release(const ir::Graph& graph, std::string_view graph_json) {
  constexpr std::pair kFirstSaturating{2, 13};
  if (std::ranges::none_of(ir::sorted_nodes(graph), casts_to_e4m3) ||
      release_of(graph_json) < kFirstSaturating) {
    return graph;
  }
  return ir::rewrite(
      graph, [](const Value& node, const Value&) { return casts_to_e4m3(node) ? saturating(node) : node; });
}

}  // namespace castiron
