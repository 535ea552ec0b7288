// Running reductions along one axis.
#include "import/aten/formulas.h"
#include "import/aten/reductions.h"

namespace castiron::aten {
namespace {

Lowering accumulate(ReduceOp op) {
  return [op](const Call& call) {
    const Value self = call.value("self");
    // In place or with `out=`, the result's dtype stands in for a missing "dtype".
    const DType dtype = call.result_record().dtype;
    const Value x = at_least_1d(summable(ir::cast(self, dtype)));
    return ir::reshape(ir::convert(ir::scan(op, x, call.axis("dim", self.rank())), dtype), self.shape());
  };
}

/// The running extreme, and the latest position at which it, or a NaN, has occurred.
Lowering extreme(ReduceOp op) {
  return [op](const Call& call) -> std::vector<Value> {
    const Value self = call.value("self");
    const int axis = call.axis("dim", self.rank());
    const Value x = ir::stored(at_least_1d(self));
    const Value best = ir::scan(op, x, axis);
    const Value positions = positions_along(x.shape(), axis);
    const Value records = where(equal(x, best) | is_nan(x), positions, constant_like(positions, 0));
    return {ir::reshape(best, self.shape()),
            ir::reshape(ir::scan(ReduceOp::Maximum, records, axis), self.shape())};
  };
}

Value logcumsumexp(const Call& call, const Value& x) {
  return ir::reshape(ir::scan(ReduceOp::LogSumExp, at_least_1d(x), call.axis("dim", x.rank())), x.shape());
}

/// The powers 0 to N - 1 of each element, along a new axis.
Value vandermonde(const Call& call, bool increasing) {
  const Value x = summable(at_least_1d(call.value("x")));
  const Expr count = call.size("N", x.size(-1));
  const Value column = ir::reshape(x, splice(x.shape(), x.rank(), 0, {1}));
  const Value factors = where(is_zero(positions_along({count}, 0)), constant_like(x, 1), column);
  const Value powers =
      ir::convert(ir::scan(ReduceOp::Product, factors, x.rank()), call.result_record().dtype);
  return increasing ? powers : ir::slice(powers, x.rank(), count - 1, count, -1);
}

}  // namespace

void define_scans(Operators& ops) {
  ops.define({"cumsum"}, accumulate(ReduceOp::Sum));
  ops.define({"cumprod"}, accumulate(ReduceOp::Product));
  ops.define({"cummax"}, extreme(ReduceOp::Maximum));
  ops.define({"cummin"}, extreme(ReduceOp::Minimum));
  ops.unary({"logcumsumexp", "_logcumsumexp"}, Promotion::Float, logcumsumexp);
  ops.define({"linalg_vander"}, [](const Call& call) { return vandermonde(call, true); });
  ops.define({"vander"}, [](const Call& call) { return vandermonde(call, call.flag("increasing")); });
}

}  // namespace castiron::aten
