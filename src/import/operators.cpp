#include "import/operators.h"

#include "base/error.h"
#include "import/fused/fused.h"

namespace castiron::aten {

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
  insert(names, {.lowering = lowering, .complex_lowering = nullptr});
}

void Operators::view(Names names, const Lowering& lowering) {
  insert(names, {.lowering = lowering, .complex_lowering = lowering, .is_view = true, .takes_float8 = true});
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

Operators::Entry& Operators::entry_named(std::string_view name) {
  const auto entry = entries_.find(name);
  CASTIRON_ASSERT(entry != entries_.end());
  return entry->second;
}

void Operators::allow_float8(Names names) {
  for (const std::string_view name : names) {
    entry_named(name).takes_float8 = true;
  }
}

void Operators::allow_any_dtype(Names names) {
  allow_float8(names);
  for (const std::string_view name : names) {
    define_for_complex({name}, entry_named(name).lowering);
  }
}

void Operators::define_for_complex(Names names, const Lowering& lowering) {
  for (const std::string_view name : names) {
    entry_named(name).complex_lowering = lowering;
  }
}

const Operators& operators() {
  static const Operators table = [] {
    Operators ops;
    define_activations(ops);
    define_arithmetic(ops);
    define_attention(ops);
    define_broadcasts(ops);
    define_comparisons(ops);
    define_control_flow(ops);
    define_copies(ops);
    define_diagonals(ops);
    define_differences(ops);
    define_data_dependent(ops);
    define_factories(ops);
    define_fused(ops);
    define_indexing(ops);
    define_layers(ops);
    define_joins(ops);
    define_matmuls(ops);
    define_normalizations(ops);
    define_norms(ops);
    define_prims(ops);
    define_python_numbers(ops);
    define_ranges(ops);
    define_random(ops);
    define_rearrangements(ops);
    define_reductions(ops);
    define_regions(ops);
    define_scans(ops);
    define_scatters(ops);
    define_searches(ops);
    define_slices(ops);
    define_sorting(ops);
    define_special_functions(ops);
    define_strided_views(ops);
    define_unary_math(ops);
    define_unique(ops);
    define_views(ops);
    define_complex(ops);  // Last, because it extends the other families.
    return ops;
  }();
  return table;
}

}  // namespace castiron::aten
