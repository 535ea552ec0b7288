#include "ir/builder.h"
#include "ir/index_analysis.h"
#include "passes/operand_layouts.h"
#include "passes/passes.h"

namespace castiron {
namespace {

using ir::Value;

// Whether rows that run along axis `along` are contiguous, and follow each other along `across` without
// overlap.
bool has_rows(const Value& matrix, int along, int across) {
  const std::optional<ir::Strided> view = ir::as_strided(matrix);
  // A widening has no memory of its own. Asking for a copy lets that of a weight be made once, at load.
  return view && !ir::is_widening(view->base) && (view->strides[along] == 1 || matrix.size(along) == 1) &&
         (matrix.size(across) == 1 || provably_less_equal(matrix.size(along), view->strides[across])) &&
         provably_less_equal(0, view->strides[0]);
}

// A stored copy of a matmul operand. One that the batch shares is stored once.
Value stored_matrix(const Value& operand) {
  const Value distinct = ir::varies_along(operand, 0) ? operand : ir::slice(operand, 0, 0, 1);
  return ir::broadcast(ir::stored(distinct), operand.shape());
}

class LayoutChooser {
 public:
  LayoutChooser(const ir::Graph& graph, const Capabilities& capabilities)
      : capabilities_(capabilities), users_(ir::users_of(graph)), constants_(constant_nodes(graph)) {}

  Value matmul(const Value& node, const Value& original) const {
    const auto can_feed_kernel = [&](int position) {
      const Value& operand = node.input(position);
      const bool needs_copy_anyway = !has_rows(operand, 2, 1) && !has_rows(operand, 1, 2);
      return kernel_reads(operand) || needs_copy_anyway || is_movable(original.input(position));
    };
    if (capabilities_.fuses_matmul(node) && can_feed_kernel(0) && can_feed_kernel(1)) {
      return fused_matmul(node);
    }

    std::vector<Value> inputs = node->inputs;
    for (const int position : {0, 1}) {
      if (!has_rows(inputs[position], 2, 1) && !has_rows(inputs[position], 1, 2)) {
        inputs[position] = stored_matrix(inputs[position]);
      }
    }
    if (inputs.size() > 2) {
      inputs[2] = ir::stored(inputs[2]);
    }
    return ir::rebuild(node, inputs);
  }

  static Value attention(const Value& node) {
    std::vector<Value> inputs = node->inputs;
    for (const int position : {0, 1, 2}) {
      if (!has_aligned_rows(inputs[position])) {
        inputs[position] = ir::stored(inputs[position]);
      }
    }
    if (inputs.size() > 3) {
      inputs[3] = ir::convert(inputs[3], DType::Float32);
    }
    return ir::rebuild(node, inputs);
  }

 private:
  static bool kernel_reads(const Value& operand) {
    return has_rows(operand, 2, 1) && has_aligned_rows(operand);
  }

  static Value fused_matmul(const Value& node) {
    std::vector<Value> operands;
    for (const Value& operand : {node.input(0), node.input(1)}) {
      operands.push_back(kernel_reads(operand) ? operand : stored_matrix(operand));
    }
    ir::Matmul options = *node.as<ir::Matmul>();
    options.fused = true;
    Value product(options, node.dtype(), node.shape(), operands);
    if (node->inputs.size() < 3) {
      return product;
    }
    return ir::convert(ir::widen(product) + ir::widen(node.input(2)), node.dtype());
  }

  // A constant that can be laid out afresh without being held twice.
  bool is_movable(const Value& operand) const {
    const auto has_one_user = [&](const Value& value) { return users_.at(value.node()).size() == 1; };
    return constants_.contains(operand.node()) && has_one_user(ir::base_of(operand));
  }

  const Capabilities& capabilities_;
  ir::Users users_;
  NodeSet constants_;
};

}  // namespace

ir::Graph choose_layouts(const ir::Graph& graph, const Capabilities& capabilities) {
  const LayoutChooser chooser(graph, capabilities);
  return ir::rewrite(graph, [&](const Value& node, const Value& original) {
    if (node.as<ir::Matmul>() != nullptr) {
      return chooser.matmul(node, original);
    }
    return node.as<ir::Attention>() != nullptr ? LayoutChooser::attention(node) : node;
  });
}

}  // namespace castiron
