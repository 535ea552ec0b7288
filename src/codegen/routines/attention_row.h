// Attention of one query over keys that come one at a time, for the sparse kinds.
//
// The gradients need each row's weighted mean of the gradients of its weights. That is grad_out . out, plus
// the `mean_offsets` that come from the gradient of the log-sum-exp. The routine for the queries works out
// the `means`, and that for the keys reads them.
#pragma once

#include "codegen/routines/team.h"

/// `Values` is a Row.
template <class Number, class Values>
struct RunningAttention {
  Number largest = -infinity();
  Number total = 0;  ///< Of exp(score - largest). So is `mixed` weighted.
  Values mixed;

  /// The value is the first columns of `row`.
  template <class KeyRow>
  void add(Number score, const KeyRow& row) {
    if (score > largest) {
      const Number shrink = op::exp(largest - score);
      total *= shrink;
      mixed.scale(shrink);
      largest = score;
    }
    const Number weight = score == -infinity() ? 0 : op::exp(score - largest);
    total += weight;
    mixed.add(weight, row);
  }

  bool is_empty() const { return total == 0; }
  Number log_total() const { return largest + op::log(total); }
};

/// One query's weight for one key, and the gradient of their product.
template <class Number>
struct PairGradient {
  Number weight;
  Number grad_product;
};

/// What the gradients need of one query in one head.
template <class Call>
struct QueryRows {
  using Number = typename decltype(Call::q)::Number;

  RowOf<decltype(Call::q)> q;
  RowOf<decltype(Call::grad_out)> grad_out;
  Number log_total;

  template <class Key, class Value>
  PairGradient<Number> pair_with(const Key& k, const Value& v, Number mean) const {
    const auto scale = Number(Call::kScale);
    const Number weight = op::exp(q.dot(k) * scale - log_total);
    return {weight, weight * (grad_out.dot(v) - mean) * scale};
  }
};
