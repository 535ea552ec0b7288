#include "base/expr_printer.h"

#include "base/error.h"

namespace castiron {
namespace {

void append_signed(std::string& text, const std::string& summand) {
  if (text.empty()) {
    text = summand;
  } else if (summand.starts_with('-')) {
    text += " - " + summand.substr(1);
  } else {
    text += " + " + summand;
  }
}

}  // namespace

std::string print_polynomial(const Expr& expr, const std::function<std::string(const Atom&)>& print_atom) {
  std::string text;
  for (const Term& term : expr.terms()) {
    std::string product = term.coefficient == 1 ? "" : std::to_string(term.coefficient);
    for (const Atom& atom : term.factors) {
      product += (product.empty() ? "" : "*") + print_atom(atom);
    }
    append_signed(text, product);
  }
  if (text.empty() || expr.offset() != 0) {
    append_signed(text, std::to_string(expr.offset()));
  }
  return text;
}

std::string to_string(const Expr& expr, std::span<const std::string> size_names) {
  const auto operand = [&](const Expr& part) {
    const std::string text = to_string(part, size_names);
    return part.atom() != nullptr || part.constant() ? text : "(" + text + ")";
  };
  return print_polynomial(expr, [&](const Atom& atom) {
    switch (atom.kind) {
      case Atom::Kind::Size:
        return atom.id < std::ssize(size_names) ? size_names[atom.id] : fmt::format("s{}", atom.id);
      case Atom::Kind::Variable: return fmt::format("i{}", atom.id);
      case Atom::Kind::FloorDiv: return fmt::format("({} // {})", operand(atom.left), operand(atom.right));
      case Atom::Kind::Mod: return fmt::format("({} % {})", operand(atom.left), operand(atom.right));
      default:
        return fmt::format("{}({}, {})", atom.kind == Atom::Kind::Min ? "min" : "max",
                           to_string(atom.left, size_names), to_string(atom.right, size_names));
    }
  });
}

}  // namespace castiron
