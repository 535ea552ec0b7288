// Python's arithmetic on sizes, and assertions about them.
#include "base/error.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

using exported::Reference;
using FloatFormula = std::function<Value(const std::vector<Value>&)>;

/// An int or bool is the expression that export recorded for it. A float has no Expr, so `formula` computes
/// it in the graph, from the operands as float64.
Lowering number(const FloatFormula& formula = nullptr, size_t arity = 0) {
  return [formula, arity](const Call& call) -> std::vector<Object> {
    const exported::Node& node = call.node();
    const auto* result = node.outputs.size() == 1 ? node.outputs.front().as<Reference>() : nullptr;
    if (result == nullptr) {
      return {};  // A constant, which later nodes spell out.
    }
    if (result->kind == Reference::Kind::Float) {
      if (!formula || node.inputs.size() != arity) {
        fail("Castiron does not support this operation on floats that depend on dynamic sizes");
      }
      std::vector<Value> operands;
      for (const exported::NamedArgument& input : node.inputs) {
        operands.push_back(call.scalar(input.name, DType::Float64));
      }
      return {Real{formula(operands)}};
    }
    const auto recorded = call.scope().graph->integers.find(result->name);
    if (recorded == call.scope().graph->integers.end()) {
      fail("the export has no record of its result");
    }
    const Expr value = call.sizes().parse(recorded->second);
    return {result->kind == Reference::Kind::Bool ? Object(Condition{value}) : Object(value)};
  };
}

Lowering arithmetic(ScalarOp op) {
  return number([op](const std::vector<Value>& operands) { return ir::elementwise(op, operands); },
                ir::facts_of(op).arity);
}

Results constrain_range(const Call& call, std::optional<int64_t> default_min) {
  const Expr size = call.size("size");
  if (call.has("min") || default_min) {
    call.sizes().require_at_most(call.integer("min", default_min), size);
  }
  if (call.has("max")) {
    call.sizes().require_at_most(size, call.integer("max"));
  }
  return {};
}

}  // namespace

void define_python_numbers(Operators& ops) {
  ops.define({"sym_size.int",     "sym_numel",     "_operator.floordiv", "_operator.mod", "_operator.lshift",
              "_operator.rshift", "_operator.eq",  "_operator.ne",       "_operator.lt",  "_operator.le",
              "_operator.gt",     "_operator.ge",  "_operator.and_",     "_operator.or_", "torch.sym_not",
              "torch.sym_ite",    "torch.sym_int", "torch.sym_sum",      "math.floor",    "math.ceil",
              "math.trunc"},
             number());
  ops.define({"_operator.add"}, arithmetic(ScalarOp::Add));
  ops.define({"_operator.sub"}, arithmetic(ScalarOp::Sub));
  ops.define({"_operator.mul"}, arithmetic(ScalarOp::Mul));
  ops.define({"_operator.truediv"}, arithmetic(ScalarOp::Div));
  ops.define({"_operator.pow"}, arithmetic(ScalarOp::Pow));
  ops.define({"_operator.neg"}, arithmetic(ScalarOp::Neg));
  ops.define({"_operator.abs"}, arithmetic(ScalarOp::Abs));
  ops.define({"torch.sym_min"}, arithmetic(ScalarOp::Minimum));
  ops.define({"torch.sym_max"}, arithmetic(ScalarOp::Maximum));
  ops.define({"torch._sym_sqrt"}, arithmetic(ScalarOp::Sqrt));
  ops.define({"torch.sym_float", "_operator.pos"},
             number([](const std::vector<Value>& operands) { return operands.front(); }, 1));

  ops.define({"_assert_scalar"}, [](const Call& call) {
    call.sizes().require(1 - is_equal(call.size("self"), 0),
                         call.text("assert_msg", "an exported assertion"));
    return Results();
  });
  ops.define({"sym_constrain_range"}, [](const Call& call) { return constrain_range(call, std::nullopt); });
  ops.define({"sym_constrain_range_for_size"}, [](const Call& call) { return constrain_range(call, 0); });
}

}  // namespace castiron::aten
