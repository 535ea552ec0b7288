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

/// The user's inputs in order, with null for those that are constants.
std::vector<const exported::Reference*> user_inputs(const exported::Program& program) {
  std::vector<const exported::Reference*> inputs;
  for (const exported::Input& input : program.inputs) {
    if (input.kind == exported::Input::Kind::User) {
      inputs.push_back(input.argument.as<exported::Reference>());
    }
  }
  return inputs;
}

bool is_tensor(const exported::Reference* input) {
  return input != nullptr && input->kind == exported::Reference::Kind::Tensor;
}

bool is_integer(const exported::Reference* input) {
  return input != nullptr && input->kind == exported::Reference::Kind::Int;
}

/// PyTorch guards against overflow with numbers around 2^63. For real sizes, 2^61 says the same.
std::string with_room_for_arithmetic(std::string guard) {
  constexpr std::string_view kLeadingDigits = "92233720368547758";
  const std::string smaller = std::to_string(int64_t{1} << 61);  // It has as many digits.
  for (size_t at = guard.find(kLeadingDigits); at != std::string::npos; at = guard.find(kLeadingDigits)) {
    guard.replace(at, smaller.size(), smaller);
  }
  return guard;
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

Sizes::Sizes(const exported::Program& program, Recorder& recorder)
    : recorder_(&recorder), exported_ranges_(&program.ranges) {
  declare_symbols(program);
  add_range_guards(program);
  add_exported_guards(program);
}

void Sizes::declare_symbols(const exported::Program& program) {
  bool declaring_axes = true;
  const auto declare = [&](std::string_view name_view) {
    const std::string name(name_view);
    if (!by_exported_name_.contains(name)) {
      const auto found = program.ranges.find(name);
      const exported::Bounds bounds = found != program.ranges.end() ? found->second : exported::Bounds{};
      Range range = accepted_range(bounds);
      if (!declaring_axes) {
        range.lower = std::min(range.lower, bounds.lower.value_or(Range::kLowest));
      }
      if (range.lower > range.upper) {
        fail("the size '{}' has an empty range", name);
      }
      by_exported_name_.emplace(name, Expr::size(static_cast<int>(symbols_.size()), range));
      symbols_.push_back({.name = name, .range = range});
    }
    return by_exported_name_.at(name);
  };

  std::vector<DynamicAxis> axes;
  for (const exported::Reference* input : user_inputs(program)) {
    if (!is_tensor(input)) {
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
  declaring_axes = false;
  std::vector<DynamicAxis> axes_and_integers = axes;
  for (const exported::Reference* input : user_inputs(program)) {
    if (is_integer(input) && !program.graph.integer(input->name).text.empty()) {
      const exported::SymInt& value = program.graph.integer(input->name);
      axes_and_integers.push_back({input->name, parse_expr(value.text, declare), value.example.value_or(0)});
    }
  }
  for (SizeSymbol& symbol : symbols_) {
    read_off_axes(by_exported_name_.at(symbol.name), axes_and_integers, symbol);
  }
  for (const DynamicAxis& axis : axes) {
    require_at_most(1, axis.size);
  }
}

/// A derived size has bounds of its own, which may be tighter than its symbol's once that accepts 1.
void Sizes::add_range_guards(const exported::Program& program) {
  for (const auto& [text, bounds] : program.ranges) {
    if (by_exported_name_.contains(text)) {
      continue;
    }
    bool of_inputs = true;  // Any other is checked by the assertions in the graph.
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
  const std::vector<const exported::Reference*> inputs = user_inputs(program);
  const auto resolve = [&](std::string_view name) {
    const std::string_view path = name.substr(0, name.rfind(".size()["));
    const std::optional<int> position = paths.find(path);
    const exported::Reference* input =
        position && *position < std::ssize(inputs) ? inputs[*position] : nullptr;
    if (is_integer(input) && name == path) {
      return parse(program.graph.integer(input->name));
    }
    if (is_tensor(input)) {
      const std::vector<exported::SymInt>& shape = program.graph.tensor(input->name).sizes;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (name == fmt::format("{}.size()[{}]", path, axis)) {
          return parse(shape[axis]);
        }
      }
    }
    fail("'{}' is not the size of an input", name);
  };
  for (const std::string& guard : program.guards) {
    // An example that was a view leaves guards on its base, which a caller's tensor need not have.
    if (guard.find("._base.") != std::string::npos) {
      continue;
    }
    try {
      require(parse_expr(with_room_for_arithmetic(guard), resolve, Floats::AsFractions), guard);
    } catch (const Error& error) {
      fail("the program is only valid where {}, and Castiron cannot check that guard: {}", guard,
           error.what());
    }
  }
}

}  // namespace castiron::aten
