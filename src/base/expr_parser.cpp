// One recursive-descent grammar for the size expressions of guards, SymPy and engine files.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/expr.h"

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
      {"Mul", [](const Expr& a, const Expr& b) { return a * b; }},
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
  Parser(std::string_view text, const Resolver& resolve) : text_(text), rest_(text), resolve_(resolve) {}

  Expr whole() {
    Expr value = disjunction();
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

  Expr disjunction() {
    Expr value = conjunction();
    while (accept("or")) {
      value = binary_function("Or")(value, conjunction());
    }
    return value;
  }

  Expr conjunction() {
    Expr value = negation();
    while (accept("and")) {
      value = binary_function("And")(value, negation());
    }
    return value;
  }

  Expr negation() { return accept("not") ? 1 - is_true(nested(&Parser::negation)) : comparison(); }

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
  Expr comparison() {
    Expr left = sum();
    std::optional<Expr> all_hold;
    while (const Binary compare = accept_comparison()) {
      const Expr right = sum();
      all_hold = min(all_hold.value_or(1), compare(left, right));
      left = right;
    }
    return all_hold.value_or(left);
  }

  Expr sum() {
    Expr value = product();
    while (true) {
      if (accept("+")) {
        value = value + product();
      } else if (accept("-")) {
        value = value - product();
      } else {
        return value;
      }
    }
  }

  Expr product() {
    Expr value = factor();
    while (true) {
      if (accept("*")) {
        value = value * factor();
      } else if (accept("//")) {
        value = floor_div(value, factor());
      } else if (accept("%")) {
        value = mod(value, factor());
      } else {
        return value;
      }
    }
  }

  Expr factor() {
    if (accept("-")) {
      return -nested(&Parser::factor);
    }
    const Expr base = primary();
    return accept("**") ? power(base, nested(&Parser::factor)) : base;
  }

  Expr primary() {
    if (accept("(")) {
      Expr value = nested(&Parser::disjunction);
      expect(")");
      return value;
    }
    if (accept("True") || accept("true")) {
      return 1;
    }
    if (accept("False") || accept("false")) {
      return 0;
    }
    int64_t number = 0;
    const auto [end, status] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (status == std::errc()) {
      rest_.remove_prefix(end - rest_.data());
      return number;
    }
    if (rest_.empty() || !is_name_character(rest_.front()) || status == std::errc::result_out_of_range) {
      refuse("a 64-bit number or a name");
    }
    const std::string_view name = name_with_trailers();
    return accept("(") ? call(name) : resolve_(name);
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

  Expr call(std::string_view name) {
    if (name == "Symbol") {
      expect("'");
      const std::string_view symbol = take_until('\'');
      take_until(')');  // Its assumptions repeat what its range says.
      return resolve_(symbol);
    }

    Expr value = nested(&Parser::disjunction);
    if (const Binary function = binary_function(name)) {
      while (accept(",")) {
        value = function(value, nested(&Parser::disjunction));
      }
    } else if (name == "Not") {
      value = 1 - is_true(value);
    } else if (name == "Abs" || name == "abs") {
      value = max(value, -value);
    } else if (name != "Integer" && name != "Identity") {
      refuse(fmt::format("a function on integers, not {:.40},", name));
    }
    expect(")");
    return value;
  }

  Expr nested(Expr (Parser::*rule)()) {
    if (++depth_ > kDeepestNesting) {
      refuse(fmt::format("at most {} levels of nesting", kDeepestNesting));
    }
    Expr value = (this->*rule)();
    --depth_;
    return value;
  }

  std::string_view text_;
  std::string_view rest_;
  const Resolver& resolve_;
  int depth_ = 0;
};

}  // namespace

Expr parse_expr(std::string_view text, const Resolver& resolve) {
  return Parser(text, resolve).whole();
}

}  // namespace castiron
