// Block-sparse attention: each block of queries, in each head, has its own list of blocks of keys.
#include "base/error.h"
#include "import/aten/layers.h"
#include "import/fused/fused.h"
#include "import/fused/slots.h"

namespace castiron::aten {
namespace {

class BlockSparseAttention {
 public:
  explicit BlockSparseAttention(const Call& call)
      : call_(call),
        token_axis_(call.text("layout", "bhsd") == "bshd" ? 1 : 2),
        block_size_(call.integer("sparse_block_size")),
        q_(with_static_width("q", call.value("q"))),
        k_(call.value("k")),
        v_(with_static_width("v", call.value("v"))) {
    if (q_.rank() != 4 || k_.rank() != 4 || v_.rank() != 4 || k_.dtype() != q_.dtype() ||
        v_.dtype() != q_.dtype() || block_size_ < 1) {
      fail("expected q, k and v of four axes and one dtype, and a positive sparse_block_size");
    }
    require_float("q", q_);
    Sizes& sizes = call.sizes();
    k_ = sizes.conform(k_, {q_.size(0), k_.size(1), k_.size(2), q_.size(3)});
    v_ = sizes.conform(v_, splice(k_.shape(), 3, 1, {v_.size(3)}));
    sizes.require_at_most(1, heads_of(k_));
    sizes.require_equal(mod(heads_of(q_), heads_of(k_)), 0);
    sizes.require_at_most(tokens_of(k_), std::numeric_limits<int32_t>::max());
    key_ends_ = key_ends();
  }

  std::vector<Value> forward() const {
    ir::RoutineCall call = routine("block_sparse_attention", q_, q_.size(3) + v_.size(3));
    call.results = {{"out", q_.dtype(), out_shape()}, {"lse", compute_type(q_.dtype()), rows()}};
    return ir::call_routine(call, {{"q", q_}, {"k", k_}, {"v", v_}, {"key_ends", key_ends_}});
  }

  std::vector<Value> backward() const {
    const auto argument = [&](std::string_view name, const Shape& shape, DType dtype) {
      return ir::cast(call_.sizes().conform(call_.value(name), shape), dtype);
    };
    const Value grad_out = argument("grad_out", out_shape(), q_.dtype());
    const Value lse = argument("lse", rows(), compute_type(q_.dtype()));
    const Value mean_offsets =
        call_.has("grad_lse") ? -argument("grad_lse", rows(), lse.dtype()) : constant_like(lse, 0);
    const auto inputs_with = [&](std::vector<ir::RoutineInput> inputs) {
      inputs.insert(inputs.end(), {{"q", q_},
                                   {"k", k_},
                                   {"v", v_},
                                   {"key_ends", key_ends_},
                                   {"grad_out", grad_out},
                                   {"log_totals", lse}});
      return inputs;
    };

    ir::RoutineCall by_query = routine("block_sparse_query_gradients", q_, 2 * q_.size(3) + v_.size(3));
    by_query.results = {{"grad_q", q_.dtype(), q_.shape()}, {"means", lse.dtype(), rows()}};
    const Value out = argument("out", out_shape(), q_.dtype());
    const std::vector<Value> of_queries =
        ir::call_routine(by_query, inputs_with({{"out", out}, {"mean_offsets", mean_offsets}}));

    const auto [starts, slots] = invert(key_blocks(), k_.size(0) * heads_of(k_) * blocks_of(k_));
    ir::RoutineCall by_key = routine("block_sparse_key_gradients", k_, 2 * (q_.size(3) + v_.size(3)));
    by_key.results = {{"grad_k", k_.dtype(), k_.shape()}, {"grad_v", v_.dtype(), v_.shape()}};
    const std::vector<Value> of_keys = ir::call_routine(
        by_key, inputs_with({{"means", of_queries[1]}, {"starts", starts}, {"slots", slots}}));
    return {of_queries[0], of_keys[0], of_keys[1]};
  }

 private:
  const Expr& tokens_of(const Value& x) const { return x.size(token_axis_); }
  const Expr& heads_of(const Value& x) const { return x.size(3 - token_axis_); }
  Expr blocks_of(const Value& x) const { return ceil_div(tokens_of(x), block_size_); }
  Shape rows() const { return {q_.size(0), heads_of(q_), tokens_of(q_)}; }
  Shape out_shape() const { return splice(q_.shape(), 3, 1, {v_.size(3)}); }

  /// See codegen/routines/block_lists.h.
  Value key_ends() const {
    Sizes& sizes = call_.sizes();
    const Value given = call_.value("q2k_block_index");
    require_rank("q2k_block_index", given.rank(), 1);
    const Shape lists{q_.size(0), heads_of(q_), blocks_of(q_)};
    const Value blocks = as_int64(sizes.conform(given, splice(lists, 3, 0, {given.size(-1)})));
    if (blocks_of(k_) == 0) {
      return ir::constant(0.0, DType::Int32, blocks.shape());
    }
    const Value lengths = call_.has("q2k_block_nums")
                              ? sizes.conform(call_.value("q2k_block_nums"), lists)
                              : ir::iota(call_.size("block_sparse_num", given.size(-1)), lists);
    const Value filled = is_filled(blocks, lengths, ir::iota(blocks_of(k_)));
    const Value block = where(filled, blocks, ir::iota(0));

    Value size = ir::iota(block_size_);
    if (call_.has("block_sizes")) {
      size = clamp_between(given_block_sizes(block), ir::iota(0), size);
    }
    const Value end = minimum(block * ir::iota(block_size_) + size, ir::iota(tokens_of(k_)));
    return ir::cast(where(filled & is_positive(size), end, ir::iota(0)), DType::Int32);
  }

  /// They are [blocks], [batch, blocks] or [batch, heads, blocks].
  Value given_block_sizes(const Value& block) const {
    const Value given = call_.value("block_sizes");
    const int leading = std::clamp(given.rank() - 1, 0, 2);
    const Value table =
        call_.sizes().conform(given, splice(block.shape(), leading, 4 - leading, {blocks_of(k_)}));
    const Shape coordinates = coordinates_of(block.shape());
    std::vector<ir::GatherIndex> index(coordinates.begin(), coordinates.begin() + leading);
    index.emplace_back(block);
    return as_int64(ir::gather(table, block.shape(), index));
  }

  /// Each slot's block among those of all batches and heads.
  Value key_blocks() const {
    const Shape at = coordinates_of(key_ends_.shape());
    const Expr key_head = at[0] * heads_of(k_) + floor_div(at[1] * heads_of(k_), max(heads_of(q_), 1));
    const Value block = (as_int64(key_ends_) - 1) / ir::iota(block_size_);
    return keys_or_none(is_positive(key_ends_),
                        ir::iota(key_head * blocks_of(k_), key_ends_.shape()) + block);
  }

  /// With an item for each row of `x`. The operations are counted as if every slot were filled.
  ir::RoutineCall routine(const std::string& name, const Value& x, const Expr& columns_per_pair) const {
    return {.header = "block_sparse_attention.h",
            .name = name,
            .results = {},
            .options = {{"kBlockSize", block_size_},
                        {"kScale", call_.real("softmax_scale")},
                        {"kTokensFirst", int64_t{token_axis_ == 1}}},
            .items = x.size(0) * x.size(1) * x.size(2),
            .operations = element_count(rows()) * key_ends_.size(3) * block_size_ * columns_per_pair * 2};
  }

  const Call& call_;
  int token_axis_;
  int64_t block_size_;
  Value q_;
  Value k_;
  Value v_;
  Value key_ends_;
};

}  // namespace

void define_block_sparse_attention(Operators& ops) {
  ops.define({"torch.ops.castiron.block_sparse_attention.default"},
             [](const Call& call) { return BlockSparseAttention(call).forward(); });
  ops.define({"torch.ops.castiron.block_sparse_attention_backward.default"},
             [](const Call& call) { return BlockSparseAttention(call).backward(); });
}

}  // namespace castiron::aten
