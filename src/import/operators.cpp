#include "import/operators.h"

#include "base/error.h"

namespace castiron::aten {
namespace {

constexpr std::string_view kAtenPrefix = "torch.ops.aten.";
constexpr std::string_view kDefaultOverload = ".default";

/// "add_.Tensor" gives "add.Tensor", and "__iand__.Tensor" gives "__and__.Tensor". Empty for other ops.
std::string functional_form(std::string_view name) {
  static const std::map<std::string_view, std::string_view> irregular{
      {"pow_.Scalar", "pow.Tensor_Scalar"},
      {"pow_.Tensor", "pow.Tensor_Tensor"},
      {"floor_divide_.Tensor", "floor_divide"},
      {"transpose_", "transpose.int"},
  };
  if (const auto found = irregular.find(name); found != irregular.end()) {
    return std::string(found->second);
  }
  const std::string_view op = name.substr(0, name.find('.'));
  const std::string_view overload = name.substr(op.size());
  if (op.starts_with("__i")) {
    return fmt::format("__{}{}", op.substr(3), overload);
  }
  return op.ends_with('_') ? fmt::format("{}{}", op.substr(0, op.size() - 1), overload) : "";
}

}  // namespace

Results::Results(const std::vector<Value>& values) {
  for (const Value& value : values) {
    objects.emplace_back(Tensor(value));
  }
}

void Operators::insert(Names names, const Entry& entry) {
  for (const std::string_view name : names) {
    const bool is_new = entries_.emplace(name, entry).second;
    CASTIRON_ASSERT(is_new);
  }
}

void Operators::define(Names names, const Lowering& lowering) {
  insert(names, {.lowering = lowering, .is_view = false});
}

void Operators::view(Names names, const Lowering& lowering) {
  insert(names, {.lowering = lowering, .is_view = true});
}

void Operators::unary(Names names, Promotion rule, const std::function<Value(const Value&)>& formula) {
  unary(names, rule, [formula](const Call&, const Value& x) { return formula(x); });
}

void Operators::unary(Names names, Promotion rule,
                      const std::function<Value(const Call&, const Value&)>& formula) {
  define(names, [rule, formula](const Call& call) {
    const Promoted operands = call.promote({"self"}, rule);
    return operands.result(formula(call, operands.values[0]));
  });
}

void Operators::binary(Names names, Promotion rule,
                       const std::function<Value(const Value&, const Value&)>& formula) {
  binary(names, rule, [formula](const Call&, const Value& a, const Value& b) { return formula(a, b); });
}

void Operators::binary(Names names, Promotion rule,
                       const std::function<Value(const Call&, const Value&, const Value&)>& formula) {
  define(names, [rule, formula](const Call& call) {
    const Promoted operands = call.promote({"self", "other"}, rule);
    return operands.result(formula(call, operands.values[0], operands.values[1]));
  });
}

Operators::Match Operators::find(std::string_view target) const {
  const bool is_aten = target.starts_with(kAtenPrefix);
  if (is_aten) {
    target.remove_prefix(kAtenPrefix.size());
    if (target.ends_with(kDefaultOverload)) {
      target.remove_suffix(kDefaultOverload.size());
    }
  }
  auto entry = entries_.find(target);
  const bool in_place = entry == entries_.end() && is_aten;
  if (in_place) {
    entry = entries_.find(functional_form(target));
  }
  if (entry == entries_.end()) {
    return {};
  }
  return {.lowering = &entry->second.lowering, .in_place = in_place, .is_view = entry->second.is_view};
}

const Operators& operators() {
  static const Operators table = [] {
    Operators ops;
    define_activations(ops);
    define_arithmetic(ops);
    define_attention(ops);
    define_comparisons(ops);
    define_copies(ops);
    define_factories(ops);
    define_indexing(ops);
    define_layers(ops);
    define_matmuls(ops);
    define_normalizations(ops);
    define_python_numbers(ops);
    define_rearrangements(ops);
    define_reductions(ops);
    define_regions(ops);
    define_slices(ops);
    define_unary_math(ops);
    define_views(ops);
    return ops;
  }();
  return table;
}

}  // namespace castiron::aten
