// Autocast's policy differs by device and by version, but the export records its outcome: the result's dtype.
// So the operands are cast to that.
#include "import/autocast.h"

#include <algorithm>
#include <set>

#include "ir/builder.h"

namespace castiron::aten {
namespace {

using exported::Argument;
using exported::Reference;

constexpr std::string_view kAtenPrefix = "torch.ops.aten.";

/// Whether autocast narrows all of an op's operands. Others, such as batch norm, take float32 beside halves.
bool runs_in_half(const exported::Node& node) {
  if (!node.target.starts_with(kAtenPrefix)) {
    return false;
  }
  const std::string_view name = std::string_view(node.target).substr(kAtenPrefix.size());
  const std::string_view op = name.substr(0, name.find('.'));
  static const std::set<std::string_view> kOps{"_native_multi_head_attention",
                                               "_scaled_dot_product_flash_attention",
                                               "addbmm",
                                               "addmm",
                                               "addmv",
                                               "addr",
                                               "baddbmm",
                                               "bmm",
                                               "chain_matmul",
                                               "einsum",
                                               "gru",
                                               "gru_cell",
                                               "inner",
                                               "linalg_multi_dot",
                                               "linalg_vecdot",
                                               "linear",
                                               "lstm",
                                               "lstm_cell",
                                               "matmul",
                                               "mm",
                                               "mv",
                                               "prelu",
                                               "rnn_relu",
                                               "rnn_relu_cell",
                                               "rnn_tanh",
                                               "rnn_tanh_cell",
                                               "scaled_dot_product_attention"};
  return kOps.contains(op) || op.starts_with("conv") || op == "_convolution";
}

void collect_references(const Argument& argument, const Scope& scope, Scope& collected) {
  if (const auto* reference = argument.as<Reference>()) {
    collected.objects.insert_or_assign(reference->name, scope.resolve(argument));
  } else if (const auto* list = argument.as<Argument::List>()) {
    for (const Argument& element : *list) {
      collect_references(element, scope, collected);
    }
  }
}

bool is_eligible(DType dtype) {
  return dtype == DType::Float32 || is_half(dtype);
}

}  // namespace

bool shows_autocast(const exported::Graph& graph) {
  const auto dtype_of = [&](const Argument& argument) {
    const auto* reference = argument.as<Reference>();
    const auto record = reference != nullptr ? graph.tensors.find(reference->name) : graph.tensors.end();
    return record != graph.tensors.end() ? record->second.dtype : DType::Bool;
  };
  // A mask may be float32 beside halves anyway.
  const auto is_wide = [&](const exported::NamedArgument& input) {
    return dtype_of(input.argument) == DType::Float32 && !input.name.ends_with("mask");
  };
  return std::ranges::any_of(graph.nodes, [&](const exported::Node& node) {
    return runs_in_half(node) && !node.outputs.empty() && is_half(dtype_of(node.outputs.front())) &&
           std::ranges::any_of(node.inputs, is_wide);
  });
}

std::optional<Scope> autocast_arguments(const exported::Node& node, const Scope& scope) {
  const auto* result = node.outputs.empty() ? nullptr : node.outputs.front().as<Reference>();
  const auto names_a_dtype = [](const exported::NamedArgument& input) {
    return input.argument.as<DType>() != nullptr;
  };
  if (result == nullptr || result->kind != Reference::Kind::Tensor || !node.target.starts_with(kAtenPrefix) ||
      std::ranges::any_of(node.inputs, names_a_dtype)) {
    return std::nullopt;
  }

  Scope arguments = scope.nested(*scope.graph);
  for (const exported::NamedArgument& input : node.inputs) {
    collect_references(input.argument, scope, arguments);
  }
  std::vector<Tensor*> operands;
  for (auto& [name, object] : arguments.objects) {
    auto* tensor = std::get_if<Tensor>(&object);
    if (tensor != nullptr && is_eligible(tensor->dtype())) {
      operands.push_back(tensor);
    }
  }

  const DType dtype = scope.graph->tensor(result->name).dtype;
  const bool explains_itself = std::ranges::count(operands, dtype, &Tensor::dtype) > 0;
  if (!is_eligible(dtype) || (is_half(dtype) && explains_itself && !runs_in_half(node))) {
    return std::nullopt;
  }
  for (Tensor* operand : operands) {
    if (operand->dtype() != dtype) {
      *operand = Tensor(ir::cast(operand->read(), dtype));
    }
  }
  return arguments;
}

}  // namespace castiron::aten
