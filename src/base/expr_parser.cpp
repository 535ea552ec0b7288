// One recursive-descent grammar for the size expressions of guards, SymPy and engine files.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/expr.h"
#include "base/expr_fraction.h"

namespace castiron {
namespace {

using Binary = Expr (*)(const Expr&, const Expr&);
using Resolver = std::function<Expr(std::string_view)>;

constexpr int kDeepestNesting = 100;
constexpr int64_t kLargestExponent = 63;

Expr is_true(const Expr& value) {
  const Range range = range_of(value);
  return range.lower >= 0 && range.upper <= 1 ? value : 1 - is_equal(value, 0);
}

Expr power(const Expr& base, const Expr& exponent) {
  const std::optional<int64_t> count = exponent.constant();
  if (!count || *count < 0 || *count > kLargestExponent || base.terms().size() > 2) {
    fail("cannot raise the size {} to the power {}", to_string(base), to_string(exponent));
  }
  Expr result = 1;
  for (int64_t i = 0; i < *count; ++i) {
    result = result * base;
  }
  return result;
}

// Keyed by SymPy's name. With more than two arguments, a function folds from the left.
Binary binary_function(std::string_view name) {
  static const std::map<std::string_view, Binary> kFunctions{
      {"Add", [](const Expr& a, const Expr& b) { return a + b; }},
      {"Pow", power},
      {"PowByNatural", power},
      {"FloorDiv", floor_div},
      {"CleanDiv", floor_div},
      {"CeilDiv", ceil_div},
      {"Mod", mod},
      {"PythonMod", mod},
      {"Min", min},
      {"min", min},
      {"torch.sym_min", min},
      {"Max", max},
      {"max", max},
      {"torch.sym_max", max},
      {"And", [](const Expr& a, const Expr& b) { return min(is_true(a), is_true(b)); }},
      {"Or", [](const Expr& a, const Expr& b) { return max(is_true(a), is_true(b)); }},
      {"Equality", is_equal},
      {"Unequality", [](const Expr& a, const Expr& b) { return 1 - is_equal(a, b); }},
      {"StrictLessThan", is_less},
      {"LessThan", [](const Expr& a, const Expr& b) { return 1 - is_less(b, a); }},
      {"StrictGreaterThan", [](const Expr& a, const Expr& b) { return is_less(b, a); }},
      {"GreaterThan", [](const Expr& a, const Expr& b) { return 1 - is_less(a, b); }},
  };
  const auto found = kFunctions.find(name);
  return found == kFunctions.end() ? nullptr : found->second;
}

bool is_name_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

class Parser {
 public:
  Parser(std::string_view text, const Resolver& resolve, Floats floats)
      : text_(text), rest_(text), resolve_(resolve), floats_(floats) {}

  Expr whole() {
    Expr value = disjunction().integer();
    skip_spaces();
    if (!rest_.empty()) {
      refuse("an operator");
    }
    return value;
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    fail("cannot read the size expression \"{:.200}\": expected {} at character {}", text_, expected,
         text_.size() - rest_.size());
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    const bool splits_a_name = is_name_character(token.back()) && rest_.size() > token.size() &&
                               is_name_character(rest_[token.size()]);
    if (!rest_.starts_with(token) || splits_a_name) {
      return false;
    }
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      refuse(token);
    }
  }

  std::string_view take_until(char end) {
    const size_t length = rest_.find(end);
    if (length == std::string_view::npos) {
      refuse(std::string(1, end));
    }
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return taken;
  }

  Fraction disjunction() {
    Fraction value = conjunction();
    while (accept("or")) {
      value = binary_function("Or")(value.integer(), conjunction().integer());
    }
    return value;
  }

  Fraction conjunction() {
    Fraction value = negation();
    while (accept("and")) {
      value = binary_function("And")(value.integer(), negation().integer());
    }
    return value;
  }

  Fraction negation() {
    return accept("not") ? 1 - is_true(nested(&Parser::negation).integer()) : comparison();
  }

  Binary accept_comparison() {
    static const std::vector<std::pair<std::string_view, std::string_view>> kComparisons{
        {"==", "Equality"},    {"!=", "Unequality"},    {"<=", "LessThan"},
        {">=", "GreaterThan"}, {"<", "StrictLessThan"}, {">", "StrictGreaterThan"},
    };
    for (const auto& [token, name] : kComparisons) {
      if (accept(token)) {
        return binary_function(name);
      }
    }
    return nullptr;
  }

  // Comparisons chain, as in `2 <= n <= 8`.
  Fraction comparison() {
    Fraction left = sum();
    std::optional<Expr> all_hold;
    while (const Binary compare = accept_comparison()) {
      const Expr right = sum().integer();
      all_hold = min(all_hold.value_or(1), compare(left.integer(), right));
      left = right;
    }
    return all_hold ? *all_hold : left;
  }

  Fraction sum() {
    Fraction value = product();
    while (true) {
      if (accept("+")) {
        value = value.integer() + product().integer();
      } else if (accept("-")) {
        value = value.integer() - product().integer();
      } else {
        return value;
      }
    }
  }

  Fraction product() {
    Fraction value = factor();
    while (true) {
      if (accept("*")) {
        value = value * factor();
      } else if (accept("//")) {
        value = floor_div(value.integer(), factor().integer());
      } else if (accept("/")) {
        value = value / factor();
      } else if (accept("%")) {
        value = mod(value.integer(), factor().integer());
      } else {
        return value;
      }
    }
  }

  Fraction factor() {
    if (accept("-")) {
      return Fraction(-1) * nested(&Parser::factor);
    }
    const Fraction base = primary();
    return accept("**") ? power(base.integer(), nested(&Parser::factor).integer()) : base;
  }

  Fraction primary() {
    if (accept("(")) {
      Fraction value = nested(&Parser::disjunction);
      expect(")");
      return value;
    }
    if (accept("True") || accept("true")) {
      return Expr(1);
    }
    if (accept("False") || accept("false")) {
      return Expr(0);
    }
    int64_t number = 0;
    const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (status == std::errc()) {
      const bool is_float = rest_.substr(end - rest_.data()).starts_with('.');
      if (is_float) {
        return float_literal();
      }
      rest_.remove_prefix(end - rest_.data());
      return Expr(number);
    }
    if (rest_.empty() || !is_name_character(rest_.front()) || status == std::errc::result_out_of_range) {
      refuse("a 64-bit number or a name");
    }
    const std::string_view name = name_with_trailers();
    return accept("(") ? call(name) : resolve_(name);
  }

  Fraction float_literal() {
    double number = 0;
    const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (status != std::errc()) {
      refuse("a float");
    }
    rest_.remove_prefix(end - rest_.data());
    return Fraction::of(number);
  }

  std::string_view name_with_trailers() {
    const std::string_view start = rest_;
    while (!rest_.empty()) {
      if (is_name_character(rest_.front()) || rest_.front() == '.') {
        rest_.remove_prefix(1);
      } else if (rest_.starts_with("()")) {
        rest_.remove_prefix(2);
      } else if (rest_.starts_with("['") || rest_.starts_with("[\"")) {
        const char quote = rest_[1];
        rest_.remove_prefix(2);
        take_until(quote);
        expect("]");
      } else if (rest_.starts_with('[')) {
        take_until(']');
      } else {
        break;
      }
    }
    return start.substr(0, start.size() - rest_.size());
  }

  Fraction call(std::string_view name) {
    if (name == "Symbol" || name == "Float") {
      expect("'");
      Fraction value = name == "Float" ? float_literal() : resolve_(take_until('\''));
      take_until(')');  // A symbol's assumptions repeat what its range says, and a float is a double.
      return value;
    }
    Fraction value = nested(&Parser::disjunction);
    if (accept(",")) {
      do {
        value = apply(name, value, nested(&Parser::disjunction));
      } while (accept(","));
    } else {
      value = apply(name, value);
    }
    expect(")");
    return value;
  }

  Fraction apply(std::string_view name, const Fraction& a, const Fraction& b) const {
    if (name == "Mul") {
      return a * b;
    }
    if (name == "IntTrueDiv" || name == "FloatTrueDiv") {
      return a / b;
    }
    const Binary function = binary_function(name);
    if (function == nullptr) {
      refuse(fmt::format("a function on integers, not {:.40},", name));
    }
    return function(a.integer(), b.integer());
  }

  Fraction apply(std::string_view name, const Fraction& x) const {
    if (const std::optional<Expr> rounded = x.rounded_by(name)) {
      if (floats_ == Floats::Exact && !x.rounds_as_a_double_does()) {
        refuse("arithmetic that is exact in floating point");
      }
      return *rounded;
    }
    if (name == "Not") {
      return 1 - is_true(x.integer());
    }
    if (name == "Abs" || name == "abs") {
      return max(x.integer(), -x.integer());
    }
    if (name != "Integer" && name != "Identity" && name != "ToFloat" && name != "float" &&
        name != "torch.sym_float") {
      refuse(fmt::format("a function on integers, not {:.40},", name));
    }
    return x;
  }

  Fraction nested(Fraction (Parser::*rule)()) {
    if (++depth_ > kDeepestNesting) {
      refuse(fmt::format("at most {} levels of nesting", kDeepestNesting));
    }
    Fraction value = (this->*rule)();
    --depth_;
    return value;
  }

  std::string_view text_;
  std::string_view rest_;
  const Resolver& resolve_;
  Floats floats_;
  int depth_ = 0;
};

}  // namespace

Expr parse_expr(std::string_view text, const Resolver& resolve, Floats floats) {
  return Parser(text, resolve, floats).whole();
}

}  // namespace castiron
