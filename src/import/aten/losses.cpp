// Loss functions.
#include <numbers>

#include "base/error.h"
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

// The argument "reduction", as ATen numbers it.
constexpr int64_t kNone = 0;
constexpr int64_t kMean = 1;

Value total(const Value& x) {
  return ir::reshape(sum(x, axis_range(0, x.rank())), {});
}

/// Applies the argument "reduction". A mean divides by `count`, by default that of the elements.
Value reduced(const Call& call, const Value& losses, const Value& count = {}) {
  const int64_t reduction = call.integer("reduction", kMean);
  Value result = reduction == kNone ? losses : total(losses);
  if (reduction == kMean) {
    result = result / (count ? count : size_like(losses, element_count(losses.shape())));
  }
  return ir::convert(result, call.result_record().dtype);
}

Value positive_part(const Value& x) {
  return maximum(x, constant_like(x, 0));
}

/// The optional argument `name`, ready to multiply `x`, and 1 if it is absent.
Value weight_for(const Call& call, std::string_view name, const Value& x) {
  if (!call.has(name)) {
    return constant_like(x, 1);
  }
  return call.sizes().align(ir::convert(call.value(name), x.dtype()), x.shape());
}

using Formula = std::function<Value(const Call& call, const Value& x, const Value& target)>;

/// A loss for each pair of elements.
Lowering pointwise(const Formula& formula) {
  return [formula](const Call& call) {
    const Promoted operands = call.promote({call.has("self") ? "self" : "input", "target"}, Promotion::Float);
    return reduced(call, formula(call, operands.values[0], operands.values[1]));
  };
}

Value smooth_l1(const Call& call, const Value& x, const Value& target) {
  const Value distance = abs(x - target);
  const Value beta = call.scalar("beta", x.dtype(), 1);
  return where(less(distance, beta), 0.5 * distance * distance / beta, distance - 0.5 * beta);
}

Value huber(const Call& call, const Value& x, const Value& target) {
  const Value distance = abs(x - target);
  const Value delta = call.scalar("delta", x.dtype(), 1);
  return where(less(distance, delta), 0.5 * distance * distance, delta * (distance - 0.5 * delta));
}

Value binary_cross_entropy(const Call& call, const Value& x, const Value& target) {
  const Value least_logarithm = constant_like(x, -100);
  const Value losses =
      (target - 1) * maximum(log1p(-x), least_logarithm) - target * maximum(log(x), least_logarithm);
  return losses * weight_for(call, "weight", losses);
}

Value binary_cross_entropy_with_logits(const Call& call, const Value& x, const Value& target) {
  Value log_probability = log_sigmoid(x);
  if (call.has("pos_weight")) {
    log_probability = log_probability * ((weight_for(call, "pos_weight", x * target) - 1) * target + 1);
  }
  const Value losses = (1 - target) * x - log_probability;
  return losses * weight_for(call, "weight", losses);
}

Value kl_divergence(const Call& call, const Value& x, const Value& target) {
  if (call.flag("log_target")) {
    return exp(target) * (target - x);
  }
  return where(is_zero(target), target, target * log(target)) - target * x;
}

Value poisson(const Call& call, const Value& x, const Value& target) {
  const Promoted exact = call.promote({"input", "target"}, Promotion::Arithmetic);
  Value losses = call.flag("log_input") ? exp(x) - as_float(exact.values[0] * exact.values[1])
                                        : x - target * log(x + call.real("eps"));
  if (!call.flag("full")) {
    return losses;
  }
  const Value stirling = target * log(target) - target + 0.5 * log(2 * std::numbers::pi * target);
  return losses + where(less_equal(target, constant_like(x, 1)), constant_like(x, 0), stirling);
}

Value hinge_embedding(const Call& call, const Value& x, const Value& target) {
  const Value zero = constant_like(x, 0);
  return where(equal(target, constant_like(x, 1)), zero,
               positive_part(call.scalar("margin", x.dtype(), 1) - x)) +
         where(equal(target, constant_like(x, -1)), zero, x);
}

Value margin_ranking(const Call& call) {
  const Promoted operands = call.promote({"input1", "input2", "target"}, Promotion::Arithmetic);
  const std::vector<Value>& x = operands.values;
  return reduced(call, positive_part(as_float(-x[2] * (x[0] - x[1])) + call.real("margin", 0)));
}

Value cosine_embedding(const Call& call) {
  constexpr double kEpsilon = 1e-12;
  const Promoted operands = call.promote({"input1", "input2"}, Promotion::Arithmetic);
  const Value& a = operands.values[0];
  const Value& b = operands.values[1];
  require_rank("each input", std::min(a.rank(), b.rank()), 1);
  const auto dot = [](const Value& x, const Value& y) {
    const Value products = as_float(x * y);
    return sum_along(products, products.rank() - 1);
  };
  const Value cosine = dot(a, b) / sqrt((dot(a, a) + kEpsilon) * (dot(b, b) + kEpsilon));
  const Promoted aligned = promote({{cosine}, call.operand("target")}, Promotion::Float, call.sizes());
  const Value& similarity = aligned.values[0];
  const auto if_target_is = [&](double label, const Value& loss) {
    return where(equal(aligned.values[1], constant_like(loss, label)), loss, constant_like(loss, 0));
  };
  return reduced(call, if_target_is(1, 1 - similarity) +
                           if_target_is(-1, positive_part(similarity - call.real("margin", 0))));
}

Value triplet_margin(const Call& call) {
  const Promoted operands = call.promote({"anchor", "positive", "negative"}, Promotion::Arithmetic);
  const auto distance = [&](int from, int to) {
    const Value difference = as_float(operands.values[from] - operands.values[to]) + call.real("eps", 1e-6);
    return row_norms(difference, call.real("p", 2));
  };
  const Value to_negative = call.flag("swap") ? minimum(distance(0, 2), distance(1, 2)) : distance(0, 2);
  return reduced(call, positive_part(call.real("margin", 1) + distance(0, 1) - to_negative));
}

/// "self" as [samples..., classes], in its compute type, with the argument "weight" for each class.
struct Scores {
  explicit Scores(const Call& call) {
    const Value given = at_least_1d(call.value("self"));
    require_float("self", given);
    values = with_classes_last(ir::widen(given));
    weights = ir::broadcast(weight_for(call, "weight", values), values.shape());
  }

  static Value with_classes_last(const Value& x) { return x.rank() == 1 ? x : channels_last(x); }

  int class_axis() const { return values.rank() - 1; }
  Shape samples() const { return splice(values.shape(), class_axis(), 1, {}); }

  /// The argument "target", which has a class for each sample.
  Value classes(const Call& call) const {
    const Value target = ir::cast(call.value("target"), DType::Int64);
    if (target.rank() > 1 || class_axis() > 1) {
      return call.sizes().conform(target, samples());
    }
    return ir::reshape(call.sizes().conform(at_least_1d(target), {element_count(samples())}), samples());
  }

  /// The element of `x`, which has the scores' shape, at each sample's class.
  Value pick(const Value& x, const Value& classes) const {
    const Shape at = coordinates_of(samples());
    std::vector<ir::GatherIndex> index(at.begin(), at.end());
    index.emplace_back(classes);
    return ir::gather(x, samples(), index);
  }

  Value values;
  Value weights;
};

/// The loss of log-probabilities, and the total weight of the samples that are not ignored.
std::vector<Value> negative_log_likelihood(const Call& call, const Scores& scores) {
  const Value target = scores.classes(call);
  const Value counts = not_equal(target, ir::iota(call.size("ignore_index", -100)));
  const Value classes = where(counts, target, constant_like(target, 0));
  const Value zero = constant_like(scores.values, 0);
  const Value weight = scores.pick(scores.weights, classes);
  Value losses = -scores.pick(scores.values, classes) * weight;
  if (const double smoothing = call.real("label_smoothing", 0); smoothing > 0) {
    const Value uniform = -sum_along(scores.values * scores.weights, scores.class_axis());
    losses = (1 - smoothing) * losses + smoothing * uniform / size_like(zero, scores.values.size(-1));
  }
  const Value total_weight = total(where(counts, weight, zero));
  const Value loss = reduced(call, where(counts, losses, zero), total_weight);
  const bool is_summed = call.integer("reduction", kMean) != kNone || scores.class_axis() == 0;
  return {loss, ir::convert(is_summed ? total_weight : zero, loss.dtype())};
}

Value cross_entropy(const Call& call) {
  Scores scores(call);
  scores.values = log_softmax(scores.values, scores.class_axis());
  const Value target = call.value("target");
  if (!is_float(target.dtype())) {
    return negative_log_likelihood(call, scores).front();
  }
  const Value given = call.sizes().conform(Scores::with_classes_last(target), scores.values.shape());
  Value probabilities = ir::convert(given, scores.values.dtype());
  if (const double smoothing = call.real("label_smoothing", 0); smoothing > 0) {
    probabilities = (1 - smoothing) * probabilities + smoothing / size_like(probabilities, given.size(-1));
  }
  return reduced(call, -sum_along(scores.values * probabilities * scores.weights, scores.class_axis()));
}

Value multi_margin(const Call& call) {
  const Scores scores(call);
  const Value& x = scores.values;
  const Value classes = scores.classes(call);
  const auto for_each_class = [&](const Value& y) {
    return ir::reshape(y, splice(y.shape(), y.rank(), 0, {1}));
  };
  const Value shortfall = call.scalar("margin", x.dtype(), 1) - for_each_class(scores.pick(x, classes)) + x;
  const Value is_target = equal(positions_along(x.shape(), x.rank() - 1), for_each_class(classes));
  const Value terms =
      where(is_positive(shortfall) & ~is_target, power(shortfall, call.real("p", 1)), constant_like(x, 0));
  const Value losses =
      sum_along(terms, scores.class_axis()) * scores.pick(scores.weights, classes) / size_like(x, x.size(-1));
  // A lone sample's loss has the shape of its target.
  const bool keeps_axis = scores.class_axis() == 0 && call.tensor("target").rank() == 1;
  return reduced(call, keeps_axis ? at_least_1d(losses) : losses);
}

/// Each row of "target" lists classes, up to its first negative entry. Also returns which classes those are.
std::vector<Value> multilabel_margin(const Call& call) {
  const Scores scores(call);
  const Shape rows{element_count(scores.samples()), scores.values.size(-1)};
  const Value x = ir::reshape(scores.values, rows);
  const Value target =
      ir::reshape(call.sizes().conform(at_least_1d(call.value("target")), scores.values.shape()), rows);
  const Shape at = coordinates_of(rows);
  const Value entry = ir::iota(at[1], rows);
  const Value end = ir::reduce(ReduceOp::Minimum, where(is_negative(target), entry, ir::iota(rows[1])), {1});
  const Value is_listed = less(entry, end);
  const Value picked = ir::gather(x, rows, {at[0], where(is_listed, target, constant_like(target, 0))});

  // [sample, entry, class]
  const auto by_entry = [&](const Value& y) { return ir::reshape(y, {rows[0], rows[1], 1}); };
  const auto by_class = [&](const Value& y) { return ir::reshape(y, {rows[0], 1, rows[1]}); };
  const Value is_target =
      ir::reduce(ReduceOp::Maximum, by_entry(is_listed) & equal(by_entry(target), by_class(entry)), {1});
  const Value shortfall = 1 - by_entry(picked) + by_class(x);
  const Value terms =
      where(by_entry(is_listed) & ~is_target & is_positive(shortfall), shortfall, constant_like(x, 0));
  const Value loss = reduced(call, ir::reshape(sum(terms, {1, 2}), scores.samples()) / size_like(x, rows[1]));
  return {loss, ir::reshape(ir::cast(is_target, loss.dtype()), call.tensor("target").shape())};
}

}  // namespace

void define_losses(Operators& ops) {
  ops.define({"l1_loss"}, pointwise([](const Call&, const Value& x, const Value& y) { return abs(x - y); }));
  ops.define({"mse_loss"},
             pointwise([](const Call&, const Value& x, const Value& y) { return power(x - y, 2); }));
  ops.define({"soft_margin_loss"},
             pointwise([](const Call&, const Value& x, const Value& y) { return log1p(exp(-x * y)); }));
  ops.define({"smooth_l1_loss"}, pointwise(smooth_l1));
  ops.define({"huber_loss"}, pointwise(huber));
  ops.define({"binary_cross_entropy"}, pointwise(binary_cross_entropy));
  ops.define({"binary_cross_entropy_with_logits"}, pointwise(binary_cross_entropy_with_logits));
  ops.define({"kl_div"}, pointwise(kl_divergence));
  ops.define({"poisson_nll_loss"}, pointwise(poisson));
  ops.define({"hinge_embedding_loss"}, pointwise(hinge_embedding));

  ops.define({"margin_ranking_loss"}, margin_ranking);
  ops.define({"cosine_embedding_loss"}, cosine_embedding);
  ops.define({"triplet_margin_loss"}, triplet_margin);

  ops.define({"nll_loss", "nll_loss2d", "nll_loss_nd"},
             [](const Call& call) { return negative_log_likelihood(call, Scores(call)).front(); });
  ops.define({"nll_loss_forward", "nll_loss2d_forward"},
             [](const Call& call) { return negative_log_likelihood(call, Scores(call)); });
  ops.define({"cross_entropy_loss"}, cross_entropy);
  ops.define({"multi_margin_loss"}, multi_margin);
  ops.define({"multilabel_margin_loss"}, [](const Call& call) { return multilabel_margin(call).front(); });
  ops.define({"multilabel_margin_loss_forward"}, multilabel_margin);
}

}  // namespace castiron::aten
