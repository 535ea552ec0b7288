// Symbolic integers, used for both sizes and index arithmetic.
//
// An Expr is an immutable polynomial over atoms (symbols, floor divisions, remainders, minima and maxima),
// kept in a canonical form and simplified with the ranges of its symbols as it is built. So `a == b` implies
// equal values, while `a != b` only says that equality was not shown.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace castiron {

/// Inclusive bounds. The limits of int64_t stand for "unbounded".
struct Range {
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

  int64_t lower = kLowest;
  int64_t upper = kHighest;

  auto operator<=>(const Range&) const = default;
};

struct Atom;
struct Term;

class Expr {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): a static size is an Expr
  Expr(int64_t value = 0) : offset_(value) {}

  /// The engine's size symbol `id`, bound at each call. Prints as "s<id>".
  static Expr size(int id, Range range);
  /// A coordinate or loop counter in [0, extent). Prints as "i<id>".
  static Expr variable(int id, const Expr& extent);
  /// The canonical form of `offset` plus `terms`.
  static Expr sum(std::vector<Term> terms, int64_t offset);

  /// The value is `offset()` plus the sum of `terms()`.
  std::span<const Term> terms() const;
  int64_t offset() const { return offset_; }

  std::optional<int64_t> constant() const;
  /// The one atom that this expression consists of, or null.
  const Atom* atom() const;

  std::strong_ordering operator<=>(const Expr& other) const;
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const std::vector<Term>> terms_;
  int64_t offset_;
};

struct Atom {
  enum class Kind : uint8_t { Size, Variable, FloorDiv, Mod, Min, Max };

  Kind kind;
  int id = 0;  ///< Of a size or variable.
  Expr left;   ///< The first operand, or a variable's extent.
  Expr right;
  Range range;

  bool is_symbol() const { return kind == Kind::Size || kind == Kind::Variable; }
  std::strong_ordering operator<=>(const Atom&) const = default;
};

struct Term {
  std::vector<Atom> factors;  ///< Sorted, and never empty inside an Expr.
  int64_t coefficient = 1;

  std::strong_ordering operator<=>(const Term&) const = default;
};

// Arithmetic. Division and remainder round as Python's do. Overflow and division by zero throw Error.
Expr to_expr(const Atom& atom);
Expr to_expr(const Term& term);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr floor_div(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// Folds `(x // d) * d + x % d` back into `x`, so that a reshape and its inverse cancel.
Expr rejoin(const Expr& expr);

// Conditions are expressions that are 1 or 0: `min` is "and", `max` is "or", and `1 - c` is "not".
Expr is_less(const Expr& a, const Expr& b);
Expr is_equal(const Expr& a, const Expr& b);

// Proofs over the whole range of every symbol. False means "not shown".
Range range_of(const Expr& expr);
bool provably_less_equal(const Expr& a, const Expr& b);
bool provably_less(const Expr& a, const Expr& b);
bool provably_divisible(const Expr& a, const Expr& divisor);

/// Replaces, all at once, each symbol for which `replacement` returns a value.
Expr substitute(const Expr& expr, const std::function<std::optional<Expr>(const Atom&)>& replacement);
/// Replaces variable `i` by `values[i]`.
Expr substitute_variables(const Expr& expr, std::span<const Expr> values);
/// The value of an expression without variables, where size symbol `i` is `sizes[i]`.
int64_t evaluate(const Expr& expr, std::span<const int64_t> sizes);

/// The ids of the symbols of one kind that occur in `expr`, ascending.
std::vector<int> symbols_in(const Expr& expr, Atom::Kind kind);
bool depends_on(const Expr& expr, int variable);
/// Splits `expr` into `coefficient * atom + rest`, taking one factor out of each term that has it.
struct LinearForm {
  Expr coefficient;
  Expr rest;
};
LinearForm linear_form(const Expr& expr, const Atom& atom);
/// `c` such that `expr` is `c * variable + rest`, if neither `c` nor `rest` depends on the variable.
std::optional<Expr> coefficient_of(const Expr& expr, int variable);

/// Python syntax, which `parse_expr` reads back. `size_names` replaces "s0", "s1", ... in messages.
std::string to_string(const Expr& expr, std::span<const std::string> size_names = {});

/// What to do where a float is rounded to an integer, and a fraction might round otherwise than a double.
enum class Floats : uint8_t { Exact, AsFractions };

/// Reads integer and boolean expressions in Python's syntax, as in `(L['x'].size()[0] % 2) == 0`, and in
/// SymPy's, as in `Mul(Integer(2), Symbol('s7', integer=True))`. Nothing is evaluated as code. `resolve` gets
/// each name with its trailers (`s7`, `L['x'].size()[0]`). Throws Error for anything else.
Expr parse_expr(std::string_view text, const std::function<Expr(std::string_view)>& resolve,
                Floats floats = Floats::Exact);

}  // namespace castiron
