// Sparse attention: each query has its own list of keys, which all its heads share.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/fused.h"
#include "import/fused/slots.h"

namespace castiron::aten {
namespace {

class SparseAttention {
 public:
  explicit SparseAttention(const Call& call)
      : call_(call), q_(with_static_width("q", call.value("q"))), kv_(call.value("kv")) {
    const Value given = call.value("topk_idxs");
    if (q_.rank() != 3 || kv_.rank() != 2 || given.rank() != 2 || kv_.dtype() != q_.dtype()) {
      fail("expected q[queries, heads, width] and kv[keys, width] of one dtype, and topk_idxs[queries, k]");
    }
    require_float("q", q_);
    Sizes& sizes = call.sizes();
    kv_ = sizes.conform(kv_, {kv_.size(0), q_.size(2)});
    sizes.require_at_most(kv_.size(0), std::numeric_limits<int32_t>::max());
    const Value indices = sizes.conform(given, {q_.size(0), given.size(1)});
    const Value lengths =
        call.has("topk_length") ? sizes.conform(call.value("topk_length"), {q_.size(0)}) : Value();
    keys_ = keys_or_none(is_filled(indices, lengths, ir::iota(kv_.size(0))), indices);
  }

  std::vector<Value> forward() const {
    const int64_t value_width = checked_value_width(call_.integer("value_dim"));
    ir::RoutineCall call = routine("sparse_attention", element_count(rows()), q_.size(2) + value_width);
    call.results = {{"out", q_.dtype(), splice(rows(), 2, 0, {value_width})},
                    {"lse", number_type(), rows()},
                    {"max_logits", number_type(), rows()}};
    return ir::call_routine(call, {{"q", q_},
                                   {"kv", kv_},
                                   {"keys", keys_},
                                   {"slot_counts", slot_counts_of(keys_)},
                                   {"sinks", sinks()}});
  }

  std::vector<Value> backward() const {
    const int64_t value_width =
        checked_value_width(with_static_width("out", call_.value("out")).size(-1).offset());
    const Shape out_shape = splice(rows(), 2, 0, {value_width});
    const Value grad_out = argument("grad_out", out_shape, q_.dtype());
    const Value lse = argument("lse", rows(), number_type());
    const Value log_totals = ir::elementwise(ScalarOp::LogAddExp, {lse, sinks()});
    const auto unless_empty = [&](const Value& x) {
      return where(equal(lse, constant_like(lse, kInfinity)), constant_like(lse, 0), x);
    };
    Value mean_offsets = constant_like(lse, 0);
    if (call_.has("grad_lse")) {
      // The weights of `lse` leave out the sink, and so are larger than those of `out`.
      mean_offsets = unless_empty(-argument("grad_lse", rows(), number_type()) * exp(log_totals - lse));
    }
    // Both routines get them all, so that a back end can make one kernel of the two.
    const auto [starts, slots] = invert(keys_, kv_.size(0));
    std::vector<ir::RoutineInput> inputs{{"q", q_},
                                         {"kv", kv_},
                                         {"keys", keys_},
                                         {"slot_counts", slot_counts_of(keys_)},
                                         {"starts", starts},
                                         {"slots", slots},
                                         {"out", argument("out", out_shape, q_.dtype())},
                                         {"grad_out", grad_out},
                                         {"log_totals", log_totals},
                                         {"mean_offsets", mean_offsets}};

    ir::RoutineCall by_query =
        routine("sparse_attention_query_gradients", element_count(rows()), 2 * q_.size(2) + value_width);
    by_query.results = {{"grad_q", q_.dtype(), q_.shape()}, {"means", number_type(), rows()}};
    const std::vector<Value> of_queries = ir::call_routine(by_query, inputs);
    const Value& means = of_queries[1];

    ir::RoutineCall by_key =
        routine("sparse_attention_key_gradients", kv_.size(0), 2 * (q_.size(2) + value_width));
    by_key.results = {{"grad_kv", kv_.dtype(), kv_.shape()}};
    inputs.push_back({"means", means});
    const Value grad_kv = ir::call_routine(by_key, inputs).front();

    const Value grad_sinks = call_.has("attn_sink")
                                 ? sum_along(unless_empty(sigmoid(sinks() - lse) * (mean_offsets - means)), 0)
                                 : ir::constant(0.0, number_type(), {q_.size(1)});
    return {of_queries[0], grad_kv, grad_sinks};
  }

  /// The weight of each slot, as a share of its query's over all heads.
  Value indexer_target() const {
    ir::RoutineCall call =
        in_pieces(routine("sparse_attention_weights", 0, q_.size(2)), q_.size(0), keys_.size(1));
    call.results = {{"weights", number_type(), keys_.shape()}};
    const Value lse = argument("lse", rows(), number_type());
    const Value weights =
        ir::call_routine(call, {{"q", q_}, {"kv", kv_}, {"keys", keys_}, {"lse", lse}}).front();
    const Value totals = sum(weights, {1});
    return where(is_zero(totals), weights, weights / totals);
  }

 private:
  Shape rows() const { return {q_.size(0), q_.size(1)}; }
  DType number_type() const { return compute_type(q_.dtype()); }

  Value argument(std::string_view name, const Shape& shape, DType dtype) const {
    return ir::cast(call_.sizes().conform(call_.value(name), shape), dtype);
  }

  Value sinks() const {
    return call_.has("attn_sink") ? argument("attn_sink", {q_.size(1)}, number_type())
                                  : ir::constant(-kInfinity, number_type());
  }

  int64_t checked_value_width(int64_t width) const {
    if (width < 1 || width > q_.size(2).offset()) {
      fail("the values must have 1 to {} columns, but have {}", q_.size(2).offset(), width);
    }
    return width;
  }

  ir::RoutineCall routine(const std::string& name, const Expr& items, const Expr& columns_per_pair) const {
    return {.header = "sparse_attention.h",
            .name = name,
            .results = {},
            .options = {{"kScale", call_.real("softmax_scale")}},
            .items = items,
            .operations = element_count(rows()) * keys_.size(1) * columns_per_pair * 2};
  }

  const Call& call_;
  Value q_;
  Value kv_;
  Value keys_;
};

}  // namespace

void define_sparse_attention(Operators& ops) {
  ops.define({"torch.ops.castiron.sparse_attention.default"},
             [](const Call& call) { return SparseAttention(call).forward(); });
  ops.define({"torch.ops.castiron.sparse_attention_backward.default"},
             [](const Call& call) { return SparseAttention(call).backward(); });
  ops.define({"torch.ops.castiron.indexer_target.default"},
             [](const Call& call) { return SparseAttention(call).indexer_target(); });
}

}  // namespace castiron::aten
