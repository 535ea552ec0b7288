#include "codegen/body_printer.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/expr_printer.h"

namespace castiron {

using Kind = Instruction::Kind;

std::string_view storage_type(DType dtype) {
  // In DType's order.
  constexpr std::array kNames{"Boolean", "UInt8",      "Int8",       "Int16",     "Int32",
                              "Int64",   "Float8E4M3", "Float8E5M2", "Half",      "BFloat16",
                              "float",   "double",     "Complex64",  "Complex128"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::string_view value_type(DType dtype) {
  return dtype == DType::Bool ? "bool" : storage_type(compute_type(dtype));
}

std::string literal(const ir::Scalar& value, DType dtype) {
  if (is_complex(dtype)) {
    return fmt::format("op::complex({}, {})", literal(value, real_type(dtype)),
                       literal(0.0, real_type(dtype)));
  }
  std::string number;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    number = *integer == Range::kLowest ? "1ULL << 63" : std::to_string(*integer);
  } else if (const double real = std::get<double>(value); std::isfinite(real)) {
    number = fmt::format("{:#}", real);  // The shortest text that reads back exactly.
  } else if (std::isnan(real)) {
    number = "not_a_number()";
  } else {
    number = real < 0 ? "-infinity()" : "infinity()";
  }
  return fmt::format("{}({})", value_type(dtype), number);
}

BodyPrinter::BodyPrinter(const Body& body, std::vector<std::string> variable_names)
    : body_(body), variable_names_(std::move(variable_names)) {}

void BodyPrinter::note_range(const Expr& expr) {
  // Half of int32's range leaves room for a last, partial block. Partial sums must fit too.
  constexpr double kLimit = 0x1p30;
  const auto magnitude = [](int64_t bound) { return std::abs(static_cast<double>(bound)); };
  double total = magnitude(expr.offset());
  for (const Term& term : expr.terms()) {
    double product = magnitude(term.coefficient);
    for (const Atom& factor : term.factors) {
      product *= std::max(magnitude(factor.range.lower), magnitude(factor.range.upper));
    }
    total += product;
  }
  fits_int32_ = fits_int32_ && total <= kLimit;
}

std::string BodyPrinter::index(const Expr& expr) {
  note_range(expr);
  return print_polynomial(expr, [&](const Atom& factor) { return atom(factor); });
}

std::string BodyPrinter::position(int buffer, const Expr& expr) {
  constexpr int64_t kSmallestPassedOffset = 64;
  constexpr int kFirstOffsetId = 1'000'000;  // Beyond those of real sizes.
  const bool is_large = expr.offset() >= kSmallestPassedOffset;
  const int64_t offset = offsets_.emplace(buffer, is_large ? expr.offset() : 0).first->second;
  if (offset == 0) {
    return index(expr);
  }
  note_range(expr);
  note_range(offset);
  sizes_.emplace(kFirstOffsetId + buffer, offset);
  return fmt::format("s{} + ({})", kFirstOffsetId + buffer, index(expr - offset));
}

std::string BodyPrinter::atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::Size) {
    sizes_.emplace(atom.id, to_expr(atom));
    return fmt::format("s{}", atom.id);
  }
  if (atom.kind == Atom::Kind::Variable) {
    return atom.id < kLoopVariables ? variable_names_.at(atom.id)
                                    : fmt::format("Index(t{})", atom.id - kLoopVariables);
  }
  const bool is_natural = range_of(atom.left).lower >= 0 && range_of(atom.right).lower >= 0;
  std::string_view function = atom.kind == Atom::Kind::Min ? "op::minimum" : "op::maximum";
  if (atom.kind == Atom::Kind::FloorDiv) {
    function = is_natural ? "natural_div" : "floor_div";
  } else if (atom.kind == Atom::Kind::Mod) {
    function = is_natural ? "natural_mod" : "floor_mod";
  }
  return fmt::format("{}<Index>({}, {})", function, index(atom.left), index(atom.right));
}

std::string BodyPrinter::call(const Instruction& instruction) const {
  std::string operands;
  for (const int operand : instruction.operands) {
    operands += fmt::format("{}t{}", operands.empty() ? "" : ", ", operand);
  }
  const std::string_view name = ir::facts_of(instruction.op).name;
  if (instruction.op == ir::ScalarOp::Cast) {
    return fmt::format("op::{}<{}>({})", name, storage_type(instruction.dtype), operands);
  }
  if (instruction.op == ir::ScalarOp::Bitcast) {
    return fmt::format("op::{}<{}, {}>({})", name, storage_type(instruction.dtype),
                       storage_type(at(instruction.operands[0]).dtype), operands);
  }
  // An epilogue has a shorter way to do this than to divide.
  if (instruction.op == ir::ScalarOp::Div && is_float(instruction.dtype)) {
    const Instruction& dividend = at(instruction.operands[0]);
    if (dividend.kind == Kind::Constant && dividend.constant == ir::Scalar(1.0)) {
      return fmt::format("op::inverse(t{})", instruction.operands[1]);
    }
  }
  const bool divides = instruction.op == ir::ScalarOp::Div || instruction.op == ir::ScalarOp::Fmod;
  const bool can_fault =
      instruction.op == ir::ScalarOp::CheckIndex || (divides && !is_float(instruction.dtype));
  return fmt::format("op::{}({}{})", name, operands, can_fault ? ", status" : "");
}

std::string BodyPrinter::definition(int id, std::string_view value) const {
  return fmt::format("const {} t{} = {};\n", value_type(at(id).dtype), id, value);
}

std::string BodyPrinter::statement(int id) {
  const Instruction& instruction = at(id);
  switch (instruction.kind) {
    case Kind::Constant: return definition(id, literal(instruction.constant, instruction.dtype));
    case Kind::Index: return definition(id, index(instruction.index));
    case Kind::Load:
      return definition(id, fmt::format("widen(b{}[{}])", instruction.buffer,
                                        position(instruction.buffer, instruction.index)));
    case Kind::Compute: return definition(id, call(instruction));
    case Kind::Accumulator: return definition(id, fmt::format("sums[{}][lane]", index(instruction.index)));
    case Kind::Store:
      // A position that is out of range has been replaced by 0, which must keep what it holds.
      return fmt::format("{}b{}[{}] = narrow<{}>(t{});\n",
                         instruction.operands.size() > 1 ? "if (status.is_ok()) " : "", instruction.buffer,
                         position(instruction.buffer, instruction.index), storage_type(instruction.dtype),
                         instruction.operands[0]);
    case Kind::Reduce: break;
  }
  internal_error("a reduction is not a statement");
}

std::string BodyPrinter::statements(int id, const Scope& scope) {
  std::string text;
  for (const int needed : needed_for(id, scope)) {
    text += statement(needed);
  }
  return text;
}

std::vector<int> BodyPrinter::needed_for(int id, const Scope& scope) const {
  std::set<int> needed;
  std::vector<int> pending{id};
  while (!pending.empty()) {
    const int next = pending.back();
    pending.pop_back();
    if (!scope.contains(next) && needed.insert(next).second) {
      pending.insert(pending.end(), at(next).operands.begin(), at(next).operands.end());
    }
  }
  return {needed.begin(), needed.end()};
}

std::vector<int> BodyPrinter::reductions() const {
  std::vector<int> ids = needed_for(body_.result, {});
  std::erase_if(ids, [&](int id) { return at(id).kind != Kind::Reduce; });
  return ids;
}

std::vector<Argument> BodyPrinter::arguments() const {
  std::vector<Argument> arguments;
  for (const BodyBuffer& buffer : body_.buffers) {
    arguments.emplace_back(buffer.buffer);
  }
  for (const auto& [id, size] : sizes_) {
    arguments.emplace_back(size);
  }
  return arguments;
}

}  // namespace castiron
