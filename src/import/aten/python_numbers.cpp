// Python's arithmetic on sizes and on numbers read from tensors, and assertions about them.
//
// An int or a bool is an Expr, and a float is a 0-d value in the graph. So a float never makes the host wait
// for the device, unless it is compared or rounded.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "import/aten/data_dependent.h"
#include "import/aten/formulas.h"

namespace castiron::aten {
namespace {

using exported::Reference;
using Floats = std::vector<Value>;

/// What an operator computes from ints and bools, and from float64s. Either may be missing.
struct NumberOp {
  size_t arity = 1;
  std::function<Expr(const Shape&)> on_integers;
  std::function<Value(const Floats&)> on_floats;
};

const Reference* result_of(const Call& call) {
  const std::vector<exported::Argument>& outputs = call.node().outputs;
  return outputs.size() == 1 ? outputs.front().as<Reference>() : nullptr;
}

std::vector<Object> number_result(const Call& call, const Expr& value) {
  const Reference* result = result_of(call);
  return {result != nullptr && result->kind == Reference::Kind::Bool ? Object(Condition{value})
                                                                     : Object(value)};
}

/// The result as export recorded it, which is in the simplest form. But it is of no use where data comes in:
/// export may have simplified it by the very assertion that it feeds.
std::optional<Expr> recorded_result(const Call& call, const Shape& operands) {
  const Reference* result = result_of(call);
  const auto from_data = [&](const Expr& size) { return call.sizes().depends_on_data(size); };
  if (result == nullptr || std::ranges::any_of(operands, from_data)) {
    return std::nullopt;
  }
  const std::optional<Expr> value = call.sizes().try_parse(call.scope().graph->integer(result->name));
  return value && !from_data(*value) ? value : std::nullopt;
}

std::vector<Object> apply(const Call& call, const NumberOp& op) {
  const Reference* result = result_of(call);
  if (result == nullptr) {
    return {};  // A constant, which later nodes spell out.
  }
  const std::vector<Object> operands = resolve_arguments(call, 0, call.node().inputs.size());
  if (operands.size() != op.arity) {
    fail("expected {} operands, but got {}", op.arity, operands.size());
  }
  Shape integers;
  Floats floats;
  for (const Object& operand : operands) {
    if (const std::optional<Expr> integer = integer_in(operand)) {
      integers.push_back(*integer);
    }
    floats.push_back(ir::cast(call.sizes().conform(contents_of(operand), {}), DType::Float64));
  }

  const bool gives_float = result->kind == Reference::Kind::Float;
  if (const std::optional<Expr> recorded = gives_float ? std::nullopt : recorded_result(call, integers)) {
    return number_result(call, *recorded);
  }
  if (!gives_float && integers.size() == operands.size() && op.on_integers) {
    return number_result(call, op.on_integers(integers));
  }
  if (!op.on_floats) {
    fail("Castiron does not support this operation on floats");
  }
  return gives_float ? std::vector<Object>{Real{op.on_floats(floats)}}
                     : read_number(call, op.on_floats(floats));
}

Lowering number(const NumberOp& op) {
  return [op](const Call& call) { return apply(call, op); };
}

Lowering unary(const std::function<Expr(const Expr&)>& on_integer, ScalarOp on_float) {
  return number({1, [on_integer](const Shape& x) { return on_integer(x[0]); },
                 [on_float](const Floats& x) { return ir::elementwise(on_float, x); }});
}

Lowering binary(const std::function<Expr(const Expr&, const Expr&)>& on_integers,
                const std::function<Value(const Value&, const Value&)>& on_floats = nullptr) {
  NumberOp op{.arity = 2, .on_integers = [on_integers](const Shape& x) { return on_integers(x[0], x[1]); }};
  if (on_floats) {
    op.on_floats = [on_floats](const Floats& x) { return on_floats(x[0], x[1]); };
  }
  return number(op);
}

Lowering of_floats(ScalarOp op) {
  return number({static_cast<size_t>(ir::facts_of(op).arity), nullptr,
                 [op](const Floats& x) { return ir::elementwise(op, x); }});
}

Expr integer_power(const Expr& base, const Expr& exponent) {
  constexpr int64_t kLargestExponent = 63;
  const int64_t count = exponent.constant().value_or(-1);
  if (count < 0 || count > kLargestExponent) {
    fail("the exponent or shift must be a constant from 0 to {}", kLargestExponent);
  }
  return element_count(Shape(count, base));
}

/// `&` and `|`, which an Expr can only do on bools.
Lowering logical(Expr (*combine)(const Expr&, const Expr&)) {
  return binary([combine](const Expr& a, const Expr& b) {
    if (!provably_less_equal(0, min(a, b)) || !provably_less_equal(max(a, b), 1)) {
      fail("Castiron does not support bitwise operations on dynamic integers");
    }
    return combine(a, b);
  });
}

/// Python's `%`, whose result takes the divisor's sign.
Value float_remainder(const Value& a, const Value& b) {
  const Value rest = ir::elementwise(ScalarOp::Fmod, {a, b});
  return where(~is_zero(rest) & (is_negative(rest) ^ is_negative(b)), rest + b, rest);
}

void define_arithmetic_operators(Operators& ops) {
  const auto same = [](const Expr& x) { return x; };
  ops.define({"_operator.add"}, binary(std::plus<>(), binary_primitive(ScalarOp::Add)));
  ops.define({"_operator.sub"}, binary(std::minus<>(), binary_primitive(ScalarOp::Sub)));
  ops.define({"_operator.mul"}, binary(std::multiplies<>(), binary_primitive(ScalarOp::Mul)));
  ops.define({"_operator.truediv"}, of_floats(ScalarOp::Div));
  ops.define({"_operator.mod"}, binary(mod, float_remainder));
  ops.define({"_operator.floordiv"}, binary(floor_div, [](const Value& a, const Value& b) {
               return ir::elementwise(ScalarOp::Round, {(a - float_remainder(a, b)) / b});
             }));
  ops.define({"_operator.pow"}, binary(integer_power, binary_primitive(ScalarOp::Pow)));
  ops.define({"_operator.lshift"},
             binary([](const Expr& a, const Expr& b) { return a * integer_power(2, b); }));
  ops.define({"_operator.rshift"},
             binary([](const Expr& a, const Expr& b) { return floor_div(a, integer_power(2, b)); }));
  ops.define({"torch.sym_min"}, binary(castiron::min, minimum));
  ops.define({"torch.sym_max"}, binary(castiron::max, maximum));

  ops.define({"_operator.neg"}, unary(std::negate<>(), ScalarOp::Neg));
  ops.define({"_operator.abs", "builtins.abs"},
             unary([](const Expr& x) { return max(x, -x); }, ScalarOp::Abs));
  ops.define({"math.floor"}, unary(same, ScalarOp::Floor));
  ops.define({"math.ceil"}, unary(same, ScalarOp::Ceil));
  ops.define({"math.trunc", "torch.sym_int"}, unary(same, ScalarOp::Trunc));
  ops.define({"builtins.round"}, unary(same, ScalarOp::Round));
  ops.define({"torch._sym_sqrt"}, of_floats(ScalarOp::Sqrt));
  ops.define({"torch._sym_log2"}, of_floats(ScalarOp::Log2));
  ops.define({"torch.sym_float", "_operator.pos"},
             number({1, [](const Shape& x) { return x[0]; }, [](const Floats& x) { return x[0]; }}));
  ops.define({"torch.sym_sum"}, [](const Call& call) {
    const size_t count = resolve_arguments(call, 0, call.node().inputs.size()).size();
    return apply(call, {count, [](const Shape& x) { return std::accumulate(x.begin(), x.end(), Expr(0)); }});
  });
}

void define_conditions(Operators& ops) {
  using Size = const Expr&;
  using Float = const Value&;
  ops.define({"_operator.eq"}, binary(is_equal, equal));
  ops.define({"_operator.ne"}, binary([](Size a, Size b) { return 1 - is_equal(a, b); }, not_equal));
  ops.define({"_operator.lt"}, binary(is_less, less));
  ops.define({"_operator.le"}, binary([](Size a, Size b) { return 1 - is_less(b, a); }, less_equal));
  ops.define({"_operator.gt"}, binary([](Size a, Size b) { return is_less(b, a); },
                                      [](Float a, Float b) { return less(b, a); }));
  ops.define({"_operator.ge"}, binary([](Size a, Size b) { return 1 - is_less(a, b); },
                                      [](Float a, Float b) { return less_equal(b, a); }));
  ops.define({"_operator.and_"}, logical(castiron::min));
  ops.define({"_operator.or_"}, logical(castiron::max));
  ops.define({"torch.sym_not"}, number({1, [](const Shape& x) { return 1 - x[0]; }}));
  ops.define({"torch.sym_ite"}, number({3, [](const Shape& x) { return x[0] * x[1] + (1 - x[0]) * x[2]; },
                                        [](const Floats& x) { return where(truth(x[0]), x[1], x[2]); }}));
}

std::vector<Object> size_result(const Call& call, const Expr& size) {
  return number_result(call, recorded_result(call, {size}).value_or(size));
}

bool mentions(const exported::Argument& argument, const std::string& name) {
  if (const auto* list = argument.as<exported::Argument::List>()) {
    return std::ranges::any_of(*list,
                               [&](const exported::Argument& element) { return mentions(element, name); });
  }
  const auto* reference = argument.as<Reference>();
  return reference != nullptr && reference->name == name;
}

/// Whether a number reaches nothing but assertions, perhaps through one comparison.
bool only_feeds_assertions(const exported::Graph& graph, const std::string& name,
                           bool is_comparison = false) {
  const auto is_it = [&](const exported::Argument& argument) { return mentions(argument, name); };
  const auto is_harmless = [&](const exported::Node& node) {
    if (std::ranges::none_of(node.inputs, is_it, &exported::NamedArgument::argument) ||
        node.target == "torch.ops.aten._assert_scalar.default") {
      return true;
    }
    const bool is_bound = node.target == "_operator.ge" || node.target == "_operator.le";
    const auto* result = node.outputs.size() == 1 ? node.outputs.front().as<Reference>() : nullptr;
    return is_bound && !is_comparison && result != nullptr &&
           only_feeds_assertions(graph, result->name, true);
  };
  return std::ranges::none_of(graph.outputs, is_it) && std::ranges::all_of(graph.nodes, is_harmless);
}

/// Values have no strides, so the answer is the one for the exported layout. Where that depends on data, as
/// after `x[i.item()]`, export asks only to assert its range, and any number in that range will do.
std::vector<Object> layout_property(const Call& call) {
  const Reference* result = result_of(call);
  if (result == nullptr) {
    return {};
  }
  const exported::SymInt& recorded = call.scope().graph->integer(result->name);
  if (!call.sizes().try_parse(recorded) && only_feeds_assertions(*call.scope().graph, result->name)) {
    const Range range = call.sizes().recorded_range(recorded);
    return {Expr(std::clamp<int64_t>(0, range.lower, range.upper))};
  }
  return number_result(call, call.sizes().parse(recorded));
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
  define_arithmetic_operators(ops);
  define_conditions(ops);

  ops.define({"sym_size.int"}, [](const Call& call) {
    const Tensor x = call.tensor("self");
    require_rank("self", x.rank(), 1);
    return size_result(call, x.shape()[call.axis("dim", x.rank())]);
  });
  ops.define({"sym_numel"},
             [](const Call& call) { return size_result(call, element_count(call.tensor("self").shape())); });
  ops.define({"sym_stride.int", "sym_storage_offset", "sym_is_contiguous"}, layout_property);

  ops.define({"_assert_scalar"}, [](const Call& call) {
    call.sizes().require(1 - is_equal(call.size("self"), 0),
                         call.text("assert_msg", "an exported assertion"));
    return Results();
  });
  ops.define({"sym_constrain_range"}, [](const Call& call) { return constrain_range(call, std::nullopt); });
  ops.define({"sym_constrain_range_for_size"}, [](const Call& call) { return constrain_range(call, 0); });
}

}  // namespace castiron::aten
