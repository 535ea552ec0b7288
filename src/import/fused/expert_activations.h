// The activations of the grouped MLP, with their derivatives.
#pragma once

#include <string>
#include <vector>

#include "import/aten/formulas.h"

namespace castiron::aten {

/// An activation at some input, [rows, width] or with a gate [rows, 2 * width].
class ExpertActivation {
 public:
  /// Reads the arguments `activation`, `constants` and `interleave`.
  ExpertActivation(const Call& call, const Value& input);

  /// [rows, width], in the input's compute type.
  const Value& output() const { return output_; }
  /// The gradient of the input, in its dtype, given that of the output.
  Value input_gradient(const Value& gradient) const;

 private:
  Value input_;
  Expr run_;  ///< So many gates alternate with as many of their partners.
  Value output_;
  std::vector<Value> slopes_;  ///< By the input, or by the gate and then by its partner.
};

}  // namespace castiron::aten
