// Bags of embeddings, and the renormalization that `max_norm` asks for. `embedding` itself is plain indexing.
#include "base/error.h"
#include "import/aten/indexing.h"
#include "import/aten/layers.h"
#include "ir/index_analysis.h"

namespace castiron::aten {
namespace {

// As ATen numbers them.
constexpr int64_t kMean = 1;
constexpr int64_t kMax = 2;

/// Which of the looked-up rows belong together.
class Bags {
 public:
  Bags(const Call& call, const Expr& rows) : rows_(rows) {
    offsets_ = ir::cast(call.value("offsets"), DType::Int64);
    require_rank("offsets", offsets_.rank(), 1);
    count_ = offsets_.size(0) - (call.flag("include_last_offset") ? 1 : 0);
    call.sizes().require_at_most(0, count_);
  }

  /// Combines values[rows, width] into [bags, width].
  Value reduce(ReduceOp op, const Value& values) const {
    const Expr& width = values.size(1);
    if (const std::optional<Expr> length = common_length()) {
      return ir::reshape(ir::reduce(op, ir::reshape(values, {count_, *length, width}), {1}), {count_, width});
    }
    // One more bag takes the rows that lie beyond the last offset.
    const Value empty =
        ir::constant(ir::identity_of(op, values.dtype()), values.dtype(), {count_ + 1, width});
    const Value bags = ir::scatter(empty, 0, ir::reshape(bag_of_each_row(), {rows_, 1}), values, op);
    return ir::slice(bags, 0, 0, count_);
  }

 private:
  /// A 2-d input arrives flattened, with an `arange` for its offsets.
  std::optional<Expr> common_length() const {
    const std::optional<Expr> offset = ir::as_expr(offsets_);
    const std::optional<Expr> length = offset ? coefficient_of(*offset, 0) : std::nullopt;
    const bool is_even =
        length && *offset == *length * Expr::variable(0, offsets_.size(0)) && *length * count_ == rows_;
    return is_even ? length : std::nullopt;
  }

  /// Counts the offsets up to each row.
  Value bag_of_each_row() const {
    const Value zeros = ir::constant(0.0, DType::Int64, {rows_ + 1});
    const Value ones = ir::constant(1.0, DType::Int64, offsets_.shape());
    const Value starts = ir::slice(ir::scatter(zeros, 0, offsets_, ones, ReduceOp::Sum), 0, 0, rows_);
    return ir::scan(ReduceOp::Sum, starts, 0) - 1;
  }

  Expr rows_;
  Value offsets_;
  Expr count_;
};

Results embedding_bag(const Call& call) {
  const Value table = call.value("weight");
  const Value given = call.value("indices");
  require_float("weight", table);
  require_rank("weight", table.rank(), 2);
  const Expr rows = element_count(given.shape());
  const Value indices = ir::reshape(ir::cast(given, DType::Int64), {rows, 1});
  Value values = ir::widen(take(table, 0, {flattened(given)}, call.sizes()));
  if (call.has("per_sample_weights")) {
    const Value weights = call.sizes().conform(call.value("per_sample_weights"), given.shape());
    values = values * ir::convert(ir::reshape(weights, {rows, 1}), values.dtype());
  }

  // Only the public overload counts a negative padding index from the end. To the others, -1 means none.
  Expr padding = call.size("padding_idx", -1);
  if (call.has("padding_idx") && call.node().target.ends_with(".padding_idx")) {
    padding = mod(padding, max(table.size(0), 1));
  }
  const Value counts = not_equal(indices, ir::iota(padding));

  const Bags bags(call, rows);
  const int64_t mode = call.integer("mode", 0);
  const ReduceOp op = mode == kMax ? ReduceOp::Maximum : ReduceOp::Sum;
  Value result = bags.reduce(op, where(counts, values, constant_like(values, mode == kMax ? -kInfinity : 0)));
  if (mode == kMean || mode == kMax) {
    const Value members =
        ir::cast(bags.reduce(ReduceOp::Sum, ir::cast(counts, DType::Int64)), result.dtype());
    result = where(is_zero(members), constant_like(result, 0), mode == kMean ? result / members : result);
  }
  return with_private_results(call, ir::convert(result, table.dtype()));
}

/// Shrinks the rows that "indices" names to a norm of at most "max_norm".
Value embedding_renorm(const Call& call) {
  const Value table = call.value("self");
  require_float("self", table);
  require_rank("self", table.rank(), 2);
  const Value indices = wrap_negative(call.value("indices"), table.size(0));
  const Value rows = ir::reshape(indices, {element_count(indices.shape()), 1});
  const Value is_named = ir::scatter(ir::constant(0.0, DType::Bool, {table.size(0), 1}), 0, rows,
                                     ir::constant(1.0, DType::Bool, rows.shape()));
  const Value x = ir::widen(table);
  const Value norm = ir::reshape(row_norms(x, call.real("norm_type")), is_named.shape());
  const Value limit = call.scalar("max_norm", x.dtype());
  return ir::convert(where(is_named & less(limit, norm), x * (limit / (norm + 1e-7)), x), table.dtype());
}

}  // namespace

void define_embeddings(Operators& ops) {
  ops.define({"embedding_bag", "embedding_bag.padding_idx", "_embedding_bag", "_embedding_bag_forward_only"},
             embedding_bag);
  ops.define({"embedding_renorm"}, embedding_renorm);
}

}  // namespace castiron::aten
