// The lightning indexer, which scores keys and selects the best for sparse attention.
//
// Its operators take q[batch, queries, heads, width], k[batch, keys, width] and w[batch, queries, heads].
// Packed input is a batch of one, with prefix sums that cut it into segments.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/fused.h"
#include "import/fused/groups.h"
#include "import/fused/segments.h"
#include "import/fused/slots.h"
#include "import/fused/top_k.h"

namespace castiron::aten {
namespace {

constexpr int64_t kLongestRow = std::numeric_limits<int32_t>::max();

/// The operands, with the batch and the tokens as one axis.
class Indexer {
 public:
  explicit Indexer(const Call& call)
      : call_(call), given_q_(with_static_width("q", call.value("q"))), given_k_(call.value("k")) {
    if (given_q_.rank() != 4 || given_k_.rank() != 3 || given_k_.dtype() != given_q_.dtype()) {
      fail("expected q[batch, queries, heads, width] and k[batch, keys, width] of one dtype");
    }
    require_float("q", given_q_);
    const Expr& batch = given_q_.size(0);
    given_k_ = call.sizes().conform(given_k_, {batch, given_k_.size(1), given_q_.size(3)});
    // bfloat16 holds every float8 exactly.
    const DType dtype = is_float8(given_q_.dtype()) ? DType::BFloat16 : given_q_.dtype();
    q_ = ir::cast(ir::reshape(given_q_, {batch * given_q_.size(1), given_q_.size(2), given_q_.size(3)}),
                  dtype);
    k_ = ir::cast(ir::reshape(given_k_, {batch * given_k_.size(1), given_k_.size(2)}), dtype);
    call.sizes().require_at_most(k_.size(0), kLongestRow);

    w_ = per_head("w") * call.real("sm_scale");
    if (call.has("q_scale")) {
      w_ = w_ * per_head("q_scale");
    }
    segments_ = call.has("cu_seqlens_q") ? packed_segments(call, queries(), k_.size(0))
                                         : segments_of_batch(batch, given_q_.size(1), given_k_.size(1));
  }

  const Expr& queries() const { return q_.size(0); }
  DType number_type() const { return compute_type(q_.dtype()); }

  /// [queries, n] as [batch, queries, n], and the reverse for an argument.
  Value batched(const Value& x) const {
    return ir::reshape(x, {given_q_.size(0), given_q_.size(1), x.size(1)});
  }
  Value per_query(std::string_view name, const Shape& rest) const {
    const Value x = call_.sizes().conform(call_.value(name), splice(given_q_.shape(), 2, 2, rest));
    return ir::reshape(x, splice(rest, 0, 0, {queries()}));
  }

  Expr columns() const { return call_.size("max_seqlen_k", given_k_.size(1)); }

  /// How many keys each query sees.
  Value visible_counts() const {
    const int64_t ratio = call_.integer("ratio");
    call_.sizes().require_at_most(1, ratio);
    Value tokens = segments_.position + 1;
    if (call_.has("q_causal_offsets")) {
      const Value offsets = call_.sizes().conform(call_.value("q_causal_offsets"), {segments_.count});
      tokens = tokens + as_int64(lookup(offsets, segments_.segment));
    }
    const Value count = clamp_between(tokens / ir::iota(ratio), ir::iota(0), segments_.key_count);
    // A segment with more visible keys than there are columns is a fault.
    return call_.has("cu_seqlens_q") ? ir::checked_index(count, columns() + 1) : count;
  }

  Value scores() const {
    ir::RoutineCall call = in_pieces(routine("indexer_scores", 0, columns()), queries(), columns());
    call.results = {{"scores", number_type(), {queries(), columns()}}};
    return ir::call_routine(call, scoring_inputs()).front();
  }

  /// Scores no more than a fixed number of queries at a time.
  TopK select(const Expr& k, bool prefers_higher) const {
    // A tile of 512 heads, and at least 8 queries, for each of a large GPU's multiprocessors.
    const int64_t most_rows =
        132 * std::max<int64_t>(512 / std::max<int64_t>(range_of(q_.size(1)).lower, 16), 8);
    if (provably_less_equal(queries(), most_rows)) {
      return top_k(scores(), k, {.lengths = visible_counts(), .prefers_higher = prefers_higher});
    }
    const Expr rows = min(queries(), most_rows);
    ir::RoutineCall call = routine("indexer_select", rows, columns());
    call.results = {{"indices", DType::Int32, {queries(), k}},
                    {"values", number_type(), {queries(), k}},
                    {"scores", number_type(), {rows, columns()}}};
    call.options = {{"kPrefersHigher", int64_t{prefers_higher}}};
    const std::vector<Value> results = ir::call_routine(call, scoring_inputs());
    return {results[0], results[1]};
  }

  /// The rows of `k` that the columns of the scores stand for.
  Value visible_keys() const {
    const Value column = positions_along({queries(), columns()}, 1);
    return keys_or_none(less(column, as_column(visible_counts())), as_column(segments_.first_key) + column);
  }

  /// The rows of `k` that `topk_idxs` names.
  Value selected_keys() const {
    const Value indices = per_query("topk_idxs", {call_.value("topk_idxs").size(-1)});
    const Value lengths = call_.has("topk_length") ? per_query("topk_length", {}) : Value();
    if (call_.flag("topk_indices_global")) {
      return keys_or_none(is_filled(indices, lengths, ir::iota(k_.size(0))), indices);
    }
    return keys_or_none(is_filled(indices, lengths, as_column(segments_.key_count)),
                        as_column(segments_.first_key) + as_int64(indices));
  }

  Value scores_of(const Value& keys) const {
    ir::RoutineCall call =
        in_pieces(routine("indexer_slot_scores", 0, keys.size(1)), queries(), keys.size(1));
    call.results = {{"scores", number_type(), keys.shape()}};
    return ir::call_routine(call, {{"q", q_}, {"k", k_}, {"w", w_}, {"keys", keys}}).front();
  }

  /// Of q, k and w, given those of `scores_of(keys)`.
  std::vector<Value> gradients(const Value& keys, const Value& grad_scores) const {
    // Both routines get them all, so that a back end can make one kernel of the two.
    const auto [starts, slots] = invert(keys, k_.size(0));
    const std::vector<ir::RoutineInput> inputs{{"q", q_},
                                               {"k", k_},
                                               {"w", w_},
                                               {"keys", keys},
                                               {"slot_counts", slot_counts_of(keys)},
                                               {"starts", starts},
                                               {"slots", slots},
                                               {"grad_scores", grad_scores}};

    ir::RoutineCall by_query =
        routine("indexer_query_gradients", element_count(w_.shape()), 2 * keys.size(1));
    by_query.results = {{"grad_q", q_.dtype(), q_.shape()}, {"grad_w", number_type(), w_.shape()}};
    const std::vector<Value> of_queries = ir::call_routine(by_query, inputs);

    ir::RoutineCall by_key = routine("indexer_key_gradients", k_.size(0), 2 * keys.size(1));
    by_key.results = {{"grad_k", k_.dtype(), k_.shape()}};
    const std::vector<Value> of_keys = ir::call_routine(by_key, inputs);

    return {ir::reshape(of_queries[0], given_q_.shape()), ir::reshape(of_keys[0], given_k_.shape()),
            ir::convert(batched(of_queries[1] * call_.real("sm_scale")), call_.value("w").dtype())};
  }

 private:
  Value per_head(std::string_view name) const {
    return ir::cast(per_query(name, {q_.size(1)}), number_type());
  }

  ir::RoutineCall routine(const std::string& name, const Expr& items, const Expr& products_per_head) const {
    return {.header = "indexer.h",
            .name = name,
            .results = {},
            .items = items,
            .operations = element_count(q_.shape()) * products_per_head * 2};
  }

  std::vector<ir::RoutineInput> scoring_inputs() const {
    Value key_scales = ir::constant(1.0, number_type());
    if (call_.has("k_scale")) {
      const Value given = call_.sizes().conform(call_.value("k_scale"), splice(given_k_.shape(), 2, 1, {}));
      key_scales = ir::cast(flattened(given), number_type());
    }
    return {{"q", q_},
            {"k", k_},
            {"w", w_},
            {"key_scales", key_scales},
            {"first_keys", ir::cast(segments_.first_key, DType::Int32)},
            {"key_counts", ir::cast(visible_counts(), DType::Int32)}};
  }

  const Call& call_;
  Value given_q_;
  Value given_k_;
  Value q_;
  Value k_;
  Value w_;  ///< With the scales folded in.
  Segments segments_;
};

Value indexer_scores(const Call& call) {
  const Indexer indexer(call);
  return indexer.batched(indexer.scores());
}

std::vector<Value> indexer_scores_backward(const Call& call) {
  const Indexer indexer(call);
  const Value grad_scores = indexer.per_query("grad_scores", {indexer.columns()});
  return indexer.gradients(indexer.visible_keys(), ir::cast(grad_scores, indexer.number_type()));
}

Expr count_to_select(const Call& call) {
  Expr k = call.size("top_k");
  call.sizes().require_at_most(0, k);
  call.sizes().require_at_most(k, kLongestRow);
  return k;
}

bool prefers_higher(const Call& call) {
  return call.integer("tie_break") == 2;
}

std::vector<Value> indexer_select(const Call& call) {
  const Indexer indexer(call);
  const TopK best = indexer.select(count_to_select(call), prefers_higher(call));
  return {indexer.batched(best.indices), indexer.batched(best.values)};
}

std::vector<Value> indexer_top_k(const Call& call) {
  const Value rows = call.value("input_values");
  const Value lengths = call.value("seq_lens");
  const int64_t next_n = call.integer("next_n");
  if (rows.rank() != 2 || lengths.rank() != 1 || next_n < 1) {
    fail("expected input_values[rows, columns] and seq_lens[rows / next_n]");
  }
  require_float("input_values", rows);
  call.sizes().require_equal(rows.size(0), lengths.size(0) * next_n);
  call.sizes().require_at_most(rows.size(1), kLongestRow);
  const TopK best = top_k(rows, count_to_select(call), {lengths, next_n, prefers_higher(call)});
  return {best.indices, best.values};
}

/// What the loss and its gradient are made of. Each is zero in an empty slot.
struct Prediction {
  Value keys;
  Value target;
  Value log_probabilities;
  Value probabilities;
  Value factor;  ///< From a sum over all slots to the loss.

  Prediction(const Call& call, const Indexer& indexer) : keys(indexer.selected_keys()) {
    const Value zero = ir::constant(0.0, indexer.number_type());
    const auto where_filled = [&](const Value& x) { return where(is_negative(keys), zero, x); };
    const Value logarithms = log_softmax(indexer.scores_of(keys), 1);
    target = where_filled(ir::cast(indexer.per_query("target", {keys.size(1)}), zero.dtype()));
    log_probabilities = where_filled(logarithms);
    probabilities = where_filled(exp(logarithms));
    factor = call.real("loss_coeff") / size_like(zero, max(indexer.queries(), 1));
  }
};

Value indexer_loss(const Call& call) {
  const Prediction prediction(call, Indexer(call));
  const Value by_query = sum_along(prediction.target * prediction.log_probabilities, 1);
  return -sum_along(ir::stored(by_query), 0) * prediction.factor;
}

std::vector<Value> indexer_loss_backward(const Call& call) {
  const Indexer indexer(call);
  const Prediction prediction(call, indexer);
  const Value grad_loss = ir::cast(call.sizes().conform(call.value("grad_loss"), {}), indexer.number_type());
  const Value excess = prediction.probabilities * sum(prediction.target, {1}) - prediction.target;
  return indexer.gradients(prediction.keys, excess * (grad_loss * prediction.factor));
}

}  // namespace

void define_indexer(Operators& ops) {
  ops.define({"torch.ops.castiron.indexer_scores.default"}, indexer_scores);
  ops.define({"torch.ops.castiron.indexer_scores_backward.default"}, indexer_scores_backward);
  ops.define({"torch.ops.castiron.indexer_select.default"}, indexer_select);
  ops.define({"torch.ops.castiron.indexer_top_k.default"}, indexer_top_k);
  ops.define({"torch.ops.castiron.indexer_loss.default"}, indexer_loss);
  ops.define({"torch.ops.castiron.indexer_loss_backward.default"}, indexer_loss_backward);
  ops.allow_float8(
      {"torch.ops.castiron.indexer_scores.default", "torch.ops.castiron.indexer_select.default"});
}

}  // namespace castiron::aten
