// The part of Sizes that reads the exported symbols, ranges and guards.
#include <algorithm>

#include "base/error.h"
#include "import/call_structure.h"
#include "import/sizes.h"

namespace castiron::aten {
namespace {

/// Export traces as if each dynamic size were at least 2, but its programs accept less than such a bound.
Range accepted_range(const exported::Bounds& bounds) {
  const int64_t lower = bounds.lower.value_or(0);
  return {lower <= 2 ? 1 : lower, bounds.upper.value_or(Range::kHighest)};
}

/// The user's inputs in order, with null for those that are not tensors.
std::vector<const exported::Reference*> user_tensors(const exported::Program& program) {
  std::vector<const exported::Reference*> tensors;
  for (const exported::Input& input : program.inputs) {
    if (input.kind == exported::Input::Kind::User) {
      const auto* reference = input.argument.as<exported::Reference>();
      const bool is_tensor = reference != nullptr && reference->kind == exported::Reference::Kind::Tensor;
      tensors.push_back(is_tensor ? reference : nullptr);
    }
  }
  return tensors;
}

struct DynamicAxis {
  std::string name;  ///< "x.shape[1]".
  Expr size;
  int64_t example = 0;
};

/// Finds `symbol`'s value in the example from an axis of size `a * symbol + b`, and names it after one that
/// is the symbol itself, which says more to a user than "s77".
void read_off_axes(const Expr& expr, const std::vector<DynamicAxis>& axes, SizeSymbol& symbol) {
  if (const auto own = std::ranges::find(axes, expr, &DynamicAxis::size); own != axes.end()) {
    symbol.name = own->name;
    symbol.example = own->example;
    return;
  }
  for (const DynamicAxis& axis : axes) {
    if (axis.size.terms().size() != 1) {
      continue;
    }
    const int64_t factor = axis.size.terms().front().coefficient;
    if (axis.size == expr * factor + axis.size.offset()) {
      symbol.example = floor_div(Expr(axis.example) - axis.size.offset(), factor).offset();
      return;
    }
  }
  fail("the size '{}' cannot be read off any input: no axis has a size of the form a * {} + b", symbol.name,
       symbol.name);
}

}  // namespace

Sizes::Sizes(const exported::Program& program) {
  declare_symbols(program);
  add_range_guards(program);
  add_exported_guards(program);
}

void Sizes::declare_symbols(const exported::Program& program) {
  const auto declare = [&](std::string_view name_view) {
    const std::string name(name_view);
    if (!by_exported_name_.contains(name)) {
      const auto bounds = program.ranges.find(name);
      const Range range =
          accepted_range(bounds != program.ranges.end() ? bounds->second : exported::Bounds{});
      if (range.lower > range.upper) {
        fail("the size '{}' has an empty range", name);
      }
      by_exported_name_.emplace(name, Expr::size(static_cast<int>(symbols_.size()), range));
      symbols_.push_back({.name = name, .range = range});
    }
    return by_exported_name_.at(name);
  };

  std::vector<DynamicAxis> axes;
  for (const exported::Reference* input : user_tensors(program)) {
    if (input == nullptr) {
      continue;
    }
    const std::vector<exported::SymInt>& shape = program.graph.tensor(input->name).sizes;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const exported::SymInt& size = shape[axis];
      if (!size.example || *size.example < 0) {
        fail("axis {} of the input '{}' has no example size; Castiron does not support unbacked sizes", axis,
             input->name);
      }
      if (!size.text.empty()) {
        axes.push_back(
            {fmt::format("{}.shape[{}]", input->name, axis), parse_expr(size.text, declare), *size.example});
      }
    }
  }
  for (SizeSymbol& symbol : symbols_) {
    read_off_axes(by_exported_name_.at(symbol.name), axes, symbol);
  }
  for (const DynamicAxis& axis : axes) {
    require_at_most(1, axis.size);
  }
}

/// A derived size has bounds of its own, which may be tighter than its symbol's once that accepts 1.
void Sizes::add_range_guards(const exported::Program& program) {
  for (const auto& [text, bounds] : program.ranges) {
    bool of_inputs = true;  // Any other size is refused where it is used, with that node's source line.
    const Expr size = parse_expr(text, [&](std::string_view name) {
      const auto symbol = by_exported_name_.find(name);
      of_inputs = of_inputs && symbol != by_exported_name_.end();
      return of_inputs ? symbol->second : Expr(1);
    });
    if (of_inputs) {
      require_at_most(accepted_range(bounds).lower, size);
      if (bounds.upper) {
        require_at_most(size, *bounds.upper);
      }
    }
  }
}

void Sizes::add_exported_guards(const exported::Program& program) {
  if (program.guards.empty()) {
    return;
  }
  const exported::InputPaths paths(program);
  const std::vector<const exported::Reference*> inputs = user_tensors(program);
  const auto resolve = [&](std::string_view name) {
    const std::string_view path = name.substr(0, name.rfind(".size()["));
    const std::optional<int> position = paths.find(path);
    if (position && *position < std::ssize(inputs) && inputs[*position] != nullptr) {
      const std::vector<exported::SymInt>& shape = program.graph.tensor(inputs[*position]->name).sizes;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (name == fmt::format("{}.size()[{}]", path, axis)) {
          return parse(shape[axis]);
        }
      }
    }
    fail("'{}' is not the size of an input", name);
  };
  for (const std::string& guard : program.guards) {
    try {
      require(parse_expr(guard, resolve), guard);
    } catch (const Error& error) {
      fail("the program is only valid where {}, and Castiron cannot check that guard: {}", guard,
           error.what());
    }
  }
}

}  // namespace castiron::aten
