// einsum, and the ops that are one with a fixed equation.
#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/error.h"
#include "import/aten/layers.h"
#include "import/aten/matmuls.h"

namespace castiron::aten {
namespace {

/// Names of axes. A letter is its character; the axes of an ellipsis are -1, -2, ... from the right.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;
};

bool contains(const Labels& labels, int label) {
  return std::ranges::find(labels, label) != labels.end();
}

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A sum of products, evaluated as a matmul for each pair of factors.
class Contraction {
 public:
  Contraction(const std::vector<Factor>& factors, Labels result, Sizes& sizes)
      : result_(std::move(result)), sizes_(sizes) {
    for (const auto& [value, labels] : factors) {
      if (std::ssize(labels) != value.rank()) {
        fail("an operand has {} axes, but {} subscripts", value.rank(), labels.size());
      }
      for (int axis = 0; axis < value.rank(); ++axis) {
        Expr& extent = extents_.try_emplace(labels[axis], 1).first->second;
        extent = sizes.broadcast_shapes({extent}, {value.size(axis)}).front();
      }
    }
    if (!std::ranges::all_of(result_, [&](int label) { return extents_.contains(label); })) {
      fail("the result has a subscript that no operand has");
    }
    for (const Factor& factor : factors) {
      factors_.push_back(simplified(factor));
    }
  }

  /// Replaces two of the factors by their product, which goes last.
  void multiply(int64_t first, int64_t second) {
    if (std::min(first, second) < 0 || std::max(first, second) >= std::ssize(factors_) || first == second) {
      fail("'path' names operands that do not exist");
    }
    const Factor a = factors_[first];
    const Factor b = factors_[second];
    factors_.erase(factors_.begin() + std::max(first, second));
    factors_.erase(factors_.begin() + std::min(first, second));
    factors_.push_back(product(without_unneeded(a, b.labels), without_unneeded(b, a.labels)));
  }

  /// Multiplies what is left, from left to right.
  Value finish() {
    while (factors_.size() > 1) {
      multiply(0, 1);
      std::rotate(factors_.begin(), factors_.end() - 1, factors_.end());
    }
    const Factor last = factors_.back();
    factors_.clear();
    return arranged(without_unneeded(last, {}), result_);
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) {
      shape.push_back(extents_.at(label));
    }
    return shape;
  }

  /// `factor` with the axes `labels`. It is broadcast along those that it lacks, and any other has size 1.
  Value arranged(const Factor& factor, const Labels& labels) const {
    const Shape shape = shape_of(labels);
    const Shape at = coordinates_of(shape);
    Shape index;
    for (int axis = 0; axis < factor.value.rank(); ++axis) {
      const auto found = std::ranges::find(labels, factor.labels[axis]);
      index.push_back(found == labels.end() || factor.value.size(axis) == 1 ? 0 : at[found - labels.begin()]);
    }
    return ir::reindex(factor.value, shape, index);
  }

  /// Takes the diagonal of repeated labels, and drops the axes of size 1.
  Factor simplified(const Factor& given) const {
    const Factor aligned{sizes_.align(given.value, shape_of(given.labels)), given.labels};
    Labels labels;
    for (int axis = 0; axis < aligned.value.rank(); ++axis) {
      if (aligned.value.size(axis) != 1 && !contains(labels, given.labels[axis])) {
        labels.push_back(given.labels[axis]);
      }
    }
    return {arranged(aligned, labels), labels};
  }

  bool is_needed_later(int label) const {
    const auto has_it = [&](const Factor& factor) { return contains(factor.labels, label); };
    return contains(result_, label) || std::ranges::any_of(factors_, has_it);
  }

  /// Sums over the axes that neither its `partner` nor anything later has.
  Factor without_unneeded(const Factor& factor, const Labels& partner) const {
    std::vector<int> axes;
    Labels kept;
    for (int axis = 0; axis < factor.value.rank(); ++axis) {
      if (is_needed_later(factor.labels[axis]) || contains(partner, factor.labels[axis])) {
        kept.push_back(factor.labels[axis]);
      } else {
        axes.push_back(axis);
      }
    }
    return axes.empty() ? factor : Factor{ir::reshape(sum(factor.value, axes), shape_of(kept)), kept};
  }

  Factor product(const Factor& a, const Factor& b) const {
    Labels batch;
    Labels rows;
    Labels depth;
    for (const int label : a.labels) {
      Labels& shared = is_needed_later(label) ? batch : depth;
      (contains(b.labels, label) ? shared : rows).push_back(label);
    }
    Labels columns = b.labels;
    std::erase_if(columns, [&](int label) { return contains(a.labels, label); });

    const Labels labels = joined(joined(batch, rows), columns);
    if (depth.empty()) {
      const Promoted operands =
          promote({{arranged(a, labels)}, {arranged(b, labels)}}, Promotion::Arithmetic, sizes_);
      return {operands.result(operands.values[0] * operands.values[1]), labels};
    }
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      const Shape shape{element_count(shape_of(batch)), element_count(shape_of(down)),
                        element_count(shape_of(across))};
      return ir::reshape(arranged(factor, joined(joined(batch, down), across)), shape);
    };
    const Value result =
        matmul(matrices(a, rows, depth), matrices(b, depth, columns), a.value.dtype(), sizes_);
    return {ir::reshape(result, shape_of(labels)), labels};
  }

  std::vector<Factor> factors_;
  std::map<int, Expr> extents_;
  Labels result_;
  Sizes& sizes_;
};

constexpr std::string_view kEllipsis = "...";

/// The labels of one term of an equation, in which an ellipsis stands for `hidden` axes.
Labels parse_term(std::string_view term, int hidden) {
  Labels labels;
  while (!term.empty()) {
    if (term.starts_with(kEllipsis)) {
      labels = joined(labels, axis_range(-hidden, 0));
      term.remove_prefix(kEllipsis.size());
    } else if (std::isalpha(static_cast<unsigned char>(term.front())) != 0) {
      labels.push_back(term.front());
      term.remove_prefix(1);
    } else {
      fail("the subscripts of an equation must be letters");
    }
  }
  return labels;
}

/// Without an arrow, the result has the ellipsis, and then the letters that occur once, in order.
Labels implied_result(const std::vector<Factor>& factors) {
  std::map<int, int> counts;
  for (const Factor& factor : factors) {
    for (const int label : factor.labels) {
      ++counts[label];
    }
  }
  Labels labels;
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) {
      labels.push_back(label);
    }
  }
  return labels;
}

Value einsum(const Call& call) {
  std::string equation = call.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);

  std::vector<Factor> factors;
  int most_hidden = 0;
  for (const Value& operand : call.values("tensors")) {
    if (!operand) {
      fail("'tensors' holds None");
    }
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int hidden = operand.rank() - static_cast<int>(parse_term(term, 0).size());
    most_hidden = std::max(most_hidden, hidden);
    factors.push_back({operand, parse_term(term, hidden)});
  }
  if (factors.empty()) {
    fail("'tensors' is empty");
  }
  const Labels result = arrow == std::string::npos ? implied_result(factors)
                                                   : parse_term(equation.substr(arrow + 2), most_hidden);
  Contraction contraction(factors, result, call.sizes());
  const std::vector<int64_t> path = call.has("path") ? call.integers("path") : std::vector<int64_t>();
  for (size_t step = 0; step + 1 < path.size(); step += 2) {
    contraction.multiply(path[step], path[step + 1]);
  }
  // A sum that is not part of a matmul widens integers, as torch.sum does.
  return ir::cast(contraction.finish(), call.result_record().dtype);
}

/// Sums `a * b` over pairs of their axes. The others of `a` come first, then those of `b`.
Value contract_axes(const Value& a, const Value& b, const std::vector<int>& of_a,
                    const std::vector<int>& of_b, Sizes& sizes) {
  if (of_a.size() != of_b.size() || std::ssize(of_a) > std::min(a.rank(), b.rank())) {
    fail("cannot pair {} axes of one operand with {} of the other", of_a.size(), of_b.size());
  }
  const Factor left{a, axis_range(0, a.rank())};
  Factor right{b, axis_range(a.rank(), a.rank() + b.rank())};
  for (size_t i = 0; i < of_a.size(); ++i) {
    right.labels[of_b[i]] = of_a[i];
  }
  Labels result = joined(left.labels, right.labels);
  std::erase_if(result, [&](int label) { return contains(of_a, label); });
  return Contraction({left, right}, result, sizes).finish();
}

Value tensordot(const Call& call) {
  const Value a = call.value("self");
  const Value b = call.value("other");
  return contract_axes(a, b, call.axes("dims_self", a.rank()), call.axes("dims_other", b.rank()),
                       call.sizes());
}

Value inner(const Call& call) {
  const Value a = call.value("self");
  const Value b = call.value("other");
  if (a.rank() == 0 || b.rank() == 0) {
    return contract_axes(a, b, {}, {}, call.sizes());
  }
  return contract_axes(a, b, {a.rank() - 1}, {b.rank() - 1}, call.sizes());
}

/// "...i,oij,...j->...o", plus a bias.
Value bilinear(const Call& call) {
  const Value left = call.value("input1");
  const int hidden = left.rank() - 1;
  const std::vector<Factor> factors{{left, parse_term("...i", hidden)},
                                    {call.value("weight"), parse_term("oij", 0)},
                                    {call.value("input2"), parse_term("...j", hidden)}};
  Value product = Contraction(factors, parse_term("...o", hidden), call.sizes()).finish();
  if (!call.has("bias")) {
    return product;
  }
  const Value bias = call.sizes().align(ir::widen(call.value("bias")), product.shape());
  return ir::convert(ir::widen(product) + bias, product.dtype());
}

/// What `bilinear` decomposes into. Each operand lacks the axes in its "expand".
Value trilinear(const Call& call) {
  const int rank = call.tensor("i1").rank() + static_cast<int>(call.integers("expand1").size());
  const auto all_but = [&](std::string_view name) {
    Labels labels = axis_range(0, rank);
    const std::vector<int> missing = call.axes(name, rank);
    std::erase_if(labels, [&](int label) { return contains(missing, label); });
    return labels;
  };
  const std::vector<Factor> factors{{call.value("i1"), all_but("expand1")},
                                    {call.value("i2"), all_but("expand2")},
                                    {call.value("i3"), all_but("expand3")}};
  return Contraction(factors, all_but("sumdim"), call.sizes()).finish();
}

Value vector_dot(const Call& call) {
  const Promoted operands = call.promote({"x", "y"}, Promotion::Arithmetic);
  const Value products = at_least_1d(operands.values[0] * operands.values[1]);
  const int axis = call.axis("dim", products.rank(), -1);
  return operands.result(sum_along(products, axis));
}

Value kronecker(const Call& call) {
  const Value a = call.value("self");
  const Value b = call.value("other");
  Shape outer;
  Shape inner;
  Shape shape;
  for (int axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    const auto size_of = [&](const Value& x) { return -axis > x.rank() ? Expr(1) : x.size(axis); };
    outer.insert(outer.end(), {size_of(a), 1});
    inner.insert(inner.end(), {1, size_of(b)});
    shape.push_back(size_of(a) * size_of(b));
  }
  const Promoted operands =
      promote({{ir::reshape(a, outer)}, {ir::reshape(b, inner)}}, Promotion::Arithmetic, call.sizes());
  return ir::reshape(operands.result(operands.values[0] * operands.values[1]), shape);
}

}  // namespace

void define_contractions(Operators& ops) {
  ops.define({"einsum"}, einsum);
  ops.define({"tensordot"}, tensordot);
  ops.define({"inner"}, inner);
  ops.define({"bilinear"}, bilinear);
  ops.define({"_trilinear"}, trilinear);
  ops.define({"linalg_vecdot"}, vector_dot);
  ops.define({"kron"}, kronecker);
}

}  // namespace castiron::aten
