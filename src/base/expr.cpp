// The canonical polynomial form: sums, products, substitution and evaluation.
#include "base/expr.h"

#include <algorithm>

#include "base/error.h"

namespace castiron {
namespace {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) {
    fail("a size overflows 64 bits: {} + {}", a, b);
  }
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) {
    fail("a size overflows 64 bits: {} * {}", a, b);
  }
  return result;
}

// The offset becomes a term without factors.
std::vector<Term> all_terms(const Expr& expr) {
  std::vector<Term> terms(expr.terms().begin(), expr.terms().end());
  if (expr.offset() != 0) {
    terms.push_back({{}, expr.offset()});
  }
  return terms;
}

Expr apply(Atom::Kind kind, const Expr& left, const Expr& right) {
  switch (kind) {
    case Atom::Kind::FloorDiv: return floor_div(left, right);
    case Atom::Kind::Mod: return mod(left, right);
    case Atom::Kind::Min: return min(left, right);
    case Atom::Kind::Max: return max(left, right);
    default: internal_error("a symbol has no operands");
  }
}

void collect_symbols(const Expr& expr, Atom::Kind kind, std::vector<int>& ids) {
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == kind) {
        ids.push_back(atom.id);
      } else if (!atom.is_symbol()) {
        collect_symbols(atom.left, kind, ids);
        collect_symbols(atom.right, kind, ids);
      }
    }
  }
}

}  // namespace

Expr Expr::size(int id, Range range) {
  return to_expr(Atom{Atom::Kind::Size, id, 0, 0, range});
}

Expr Expr::variable(int id, const Expr& extent) {
  const int64_t largest = range_of(extent).upper;
  const int64_t last = largest == Range::kHighest ? largest : std::max<int64_t>(largest - 1, 0);
  return to_expr(Atom{Atom::Kind::Variable, id, extent, 0, {0, last}});
}

Expr Expr::sum(std::vector<Term> terms, int64_t offset) {
  for (Term& term : terms) {
    std::ranges::sort(term.factors);
  }
  std::ranges::sort(terms);

  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });

  Expr result(offset);
  if (!merged.empty()) {
    result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  }
  return result;
}

std::span<const Term> Expr::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

std::optional<int64_t> Expr::constant() const {
  return terms_ ? std::nullopt : std::optional(offset_);
}

const Atom* Expr::atom() const {
  if (offset_ != 0 || terms().size() != 1) {
    return nullptr;
  }
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.data() : nullptr;
}

std::strong_ordering Expr::operator<=>(const Expr& other) const {
  if (offset_ != other.offset_ || terms_ == other.terms_) {
    return offset_ <=> other.offset_;
  }
  return std::lexicographical_compare_three_way(terms().begin(), terms().end(), other.terms().begin(),
                                                other.terms().end());
}

bool Expr::operator==(const Expr& other) const {
  return std::is_eq(*this <=> other);
}

Expr to_expr(const Atom& atom) {
  if (atom.range.lower == atom.range.upper) {
    return atom.range.lower;
  }
  return to_expr(Term{{atom}, 1});
}

Expr to_expr(const Term& term) {
  return Expr::sum({term}, 0);
}

Expr operator+(const Expr& a, const Expr& b) {
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::sum(std::move(terms), checked_add(a.offset(), b.offset()));
}

Expr operator-(const Expr& a) {
  return a * -1;
}

Expr operator-(const Expr& a, const Expr& b) {
  return a + -b;
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) {
    return checked_multiply(a.offset(), b.offset());
  }
  if (a == 1 || b == 1) {
    return a == 1 ? b : a;
  }

  // Expanding products is exponential at worst, and a file can ask for any expression.
  constexpr size_t kMostTerms = 4096;
  if (a.terms().size() * b.terms().size() > kMostTerms) {
    fail("a size expression has more than {} terms", kMostTerms);
  }
  const std::vector<Term> right_terms = all_terms(b);
  std::vector<Term> products;
  for (const Term& left : all_terms(a)) {
    for (const Term& right : right_terms) {
      Term product{left.factors, checked_multiply(left.coefficient, right.coefficient)};
      product.factors.insert(product.factors.end(), right.factors.begin(), right.factors.end());
      products.push_back(std::move(product));
    }
  }
  return Expr::sum(std::move(products), 0);
}

Expr substitute(const Expr& expr, const std::function<std::optional<Expr>(const Atom&)>& replacement) {
  const auto substituted = [&](const Atom& atom) {
    if (atom.is_symbol()) {
      const std::optional<Expr> value = replacement(atom);
      return value ? *value : to_expr(atom);
    }
    const Expr left = substitute(atom.left, replacement);
    const Expr right = substitute(atom.right, replacement);
    return left == atom.left && right == atom.right ? to_expr(atom) : apply(atom.kind, left, right);
  };

  Expr total = expr.offset();
  for (const Term& term : expr.terms()) {
    Expr product = term.coefficient;
    for (const Atom& atom : term.factors) {
      product = product * substituted(atom);
    }
    total = total + product;
  }
  return rejoin(total);
}

Expr substitute_variables(const Expr& expr, std::span<const Expr> values) {
  return substitute(expr, [&](const Atom& symbol) -> std::optional<Expr> {
    if (symbol.kind != Atom::Kind::Variable) {
      return std::nullopt;
    }
    CASTIRON_ASSERT(symbol.id < std::ssize(values));
    return values[symbol.id];
  });
}

int64_t evaluate(const Expr& expr, std::span<const int64_t> sizes) {
  const auto value_of = [&](const Atom& atom) -> int64_t {
    if (atom.is_symbol()) {
      CASTIRON_ASSERT(atom.kind == Atom::Kind::Size && atom.id < std::ssize(sizes));
      return sizes[atom.id];
    }
    const int64_t left = evaluate(atom.left, sizes);
    const int64_t right = evaluate(atom.right, sizes);
    // A call with new sizes evaluates thousands of these, so they do not go through the simplifier.
    switch (atom.kind) {
      case Atom::Kind::Min: return std::min(left, right);
      case Atom::Kind::Max: return std::max(left, right);
      default: return apply(atom.kind, left, right).offset();
    }
  };

  int64_t total = expr.offset();
  for (const Term& term : expr.terms()) {
    int64_t product = term.coefficient;
    for (const Atom& atom : term.factors) {
      product = checked_multiply(product, value_of(atom));
    }
    total = checked_add(total, product);
  }
  return total;
}

std::vector<int> symbols_in(const Expr& expr, Atom::Kind kind) {
  std::vector<int> ids;
  collect_symbols(expr, kind, ids);
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

bool depends_on(const Expr& expr, int variable) {
  return std::ranges::binary_search(symbols_in(expr, Atom::Kind::Variable), variable);
}

LinearForm linear_form(const Expr& expr, const Atom& atom) {
  std::vector<Term> cofactors;
  std::vector<Term> others;
  for (Term term : expr.terms()) {
    const auto found = std::ranges::find(term.factors, atom);
    if (found == term.factors.end()) {
      others.push_back(std::move(term));
    } else {
      term.factors.erase(found);
      cofactors.push_back(std::move(term));
    }
  }
  return {Expr::sum(std::move(cofactors), 0), Expr::sum(std::move(others), expr.offset())};
}

std::optional<Expr> coefficient_of(const Expr& expr, int variable) {
  LinearForm form{0, expr};
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::Variable && atom.id == variable) {
        form = linear_form(expr, atom);
      }
    }
  }
  if (depends_on(form.coefficient, variable) || depends_on(form.rest, variable)) {
    return std::nullopt;
  }
  return form.coefficient;
}

}  // namespace castiron
