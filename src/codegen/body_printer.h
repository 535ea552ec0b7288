// The one printer from instructions to C++. It prints an op by name; the target's prelude says what it means.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "codegen/body.h"

namespace castiron {

/// The prelude's type for an element in memory, and for a value being computed with.
std::string_view storage_type(DType dtype);
std::string_view value_type(DType dtype);

std::string literal(const ir::Scalar& value, DType dtype);

/// Instruction `i` is named "t<i>", buffer `i` "b<i>" and size symbol `i` "s<i>". The kernel must declare the
/// last two, a type `Index` and a `Status status`.
class BodyPrinter {
 public:
  /// The instructions whose results are visible at some place in the kernel.
  using Scope = std::set<int>;

  BodyPrinter(const Body& body, std::vector<std::string> variable_names);

  const Body& body() const { return body_; }
  const Instruction& at(int id) const { return body_.instructions.at(id); }

  std::string index(const Expr& expr);
  /// The same for a position in a buffer. A large offset becomes an argument, so that steps which differ in
  /// nothing else, as those of an unrolled loop do, have one kernel.
  std::string position(int buffer, const Expr& expr);
  /// Anything but a reduction, whose loop is the back end's.
  std::string statement(int id);
  /// The statements of `needed_for`.
  std::string statements(int id, const Scope& scope);
  /// Declares instruction `id` with the given value.
  std::string definition(int id, std::string_view value) const;

  /// In order, `id` and what it needs, short of `scope`.
  std::vector<int> needed_for(int id, const Scope& scope) const;
  std::vector<int> reductions() const;

  // About the expressions printed so far.
  const std::map<int, Expr>& sizes() const { return sizes_; }
  bool fits_int32() const { return fits_int32_; }
  /// Takes into account a value that the kernel computes without printing it.
  void note_range(const Expr& expr);

  /// The step's arguments: the buffers, then the sizes.
  std::vector<Argument> arguments() const;

 private:
  std::string atom(const Atom& atom);
  std::string call(const Instruction& instruction) const;

  const Body& body_;
  std::vector<std::string> variable_names_;
  std::map<int, Expr> sizes_;
  std::map<int, int64_t> offsets_;  ///< What is taken out of each buffer's positions.
  bool fits_int32_ = true;
};

}  // namespace castiron
