#include "import/empty_sizes.h"

#include <algorithm>

#include "base/error.h"

namespace castiron::aten {
namespace {

/// `expr`, with 0 for those of `symbols` that can be 0. Empty if it then divides by 0.
std::optional<Expr> at_zero(const Expr& expr, const std::vector<int>& symbols) {
  try {
    return substitute(expr, [&](const Atom& atom) {
      const bool is_chosen = atom.kind == Atom::Kind::Size && std::ranges::count(symbols, atom.id) > 0;
      return is_chosen && atom.range.lower == 0 ? std::optional<Expr>(0) : std::nullopt;
    });
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// How many elements of its first input `node` reaches by an index.
Expr indexed_elements(const ir::Value& node) {
  if (node.as<ir::Scatter>() != nullptr) {
    return element_count(node.input(1).shape());
  }
  const bool reads = node.as<ir::Reindex>() != nullptr || node.as<ir::Gather>() != nullptr;
  return reads ? element_count(node.shape()) : 0;
}

}  // namespace

void guard_against_zero(const Expr& size, Sizes& sizes) {
  if (!size.constant() && !sizes.depends_on_data(size)) {
    sizes.require_at_most(1, size);
  }
}

void guard_empty_reads(const ir::Graph& graph, Sizes& sizes) {
  for (const ir::Value& node : ir::sorted_nodes(graph)) {
    if (node.as<ir::Attention>() != nullptr) {
      guard_against_zero(node.input(1).size(1), sizes);  // The keys.
    }
    const Expr elements = indexed_elements(node);
    if (elements == 0) {
      continue;
    }
    for (const Expr& size : node.input(0).shape()) {
      if (provably_less(0, size) || sizes.depends_on_data(size)) {
        continue;
      }
      const std::vector<int> symbols = symbols_in(size, Atom::Kind::Size);
      if (at_zero(size, symbols) == 0 && at_zero(elements, symbols) != 0) {
        sizes.require_at_most(sizes.depends_on_data(elements) ? 1 : min(elements, 1), size);
      }
    }
  }
}

bool rule_out_zeros(const Sizes& sizes, std::map<std::string, exported::Bounds>& ranges) {
  bool raised = false;
  for (auto& [text, bounds] : ranges) {
    const Expr size = sizes.try_parse({.text = text}).value_or(0);
    const Atom* symbol = size.atom();
    if (symbol == nullptr || symbol->kind != Atom::Kind::Size || symbol->range.lower != 0) {
      continue;
    }
    const auto fails = [&](const Guard& guard) {
      return at_zero(guard.holds, {symbol->id}).value_or(0) == 0;
    };
    if (std::ranges::any_of(sizes.guards(), fails)) {
      bounds.lower = 1;
      raised = true;
    }
  }
  return raised;
}

}  // namespace castiron::aten
