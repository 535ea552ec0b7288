// Attention of one query over keys that come one at a time, for the sparse kinds.
#pragma once

#include "codegen/routines/team.h"

/// `Values` is a Row.
template <class Number, class Values>
struct RunningAttention {
  Number largest = -infinity();
  Number total = 0;  ///< Of exp(score - largest). So is `mixed` weighted.
  Values mixed;

  void add(Number score, const Values& values) {
    if (score > largest) {
      const Number shrink = op::exp(largest - score);
      total *= shrink;
      mixed.scale(shrink);
      largest = score;
    }
    const Number weight = score == -infinity() ? 0 : op::exp(score - largest);
    total += weight;
    mixed.add(weight, values);
  }

  bool is_empty() const { return total == 0; }
  Number log_total() const { return largest + op::log(total); }
};

/// One query's weight for one key, and the gradient of their product.
template <class Number>
struct PairGradient {
  Number weight;
  Number grad_product;

  /// `log_total` is the row's, and `mean` the weighted mean of its `grad_weight`s.
  PairGradient(Number product, Number scale, Number log_total, Number grad_weight, Number mean)
      : weight(op::exp(product * scale - log_total)), grad_product(weight * (grad_weight - mean) * scale) {}
};
