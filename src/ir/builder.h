// Makes graph nodes. Each function checks its operands, infers the result and simplifies on the way: views
// compose, constants fold, and a result without elements becomes a constant.
//
// Nothing here promotes dtypes or accepts negative axes; those are ATen's rules, and live in the importer.
// Operands that do not fit are an internal error.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace castiron::ir {

// Leaves.

Value source(Buffer buffer, DType dtype, Shape shape);
/// `value` is rounded to `dtype`.
Value constant(const Scalar& value, DType dtype, Shape shape = {});
/// `value` is an expression of `coordinates_of(shape)` and the sizes.
Value iota(const Expr& value, Shape shape = {});

// Movement.

/// `index` has an expression of `coordinates_of(shape)` for each axis of `x`, which must stay in range.
Value reindex(const Value& x, Shape shape, const Shape& index);
Value reshape(const Value& x, const Shape& shape);
/// Axis `i` of the result is axis `order[i]` of `x`.
Value permute(const Value& x, const std::vector<int>& order);
Value transpose(const Value& x, int first, int second);
/// Aligns axes from the right; those of static size 1 stretch.
Value broadcast(const Value& x, const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);
Value slice(const Value& x, int axis, const Expr& start, const Expr& length, const Expr& step = 1);
Value concat(const std::vector<Value>& parts, int axis);
Value overwrite(const Value& base, const Value& update, int axis, const Expr& start, const Expr& step = 1);

/// Where a gather reads along one axis: an expression of the result's coordinates, or an integer tensor that
/// broadcasts to the result. A tensor's values are checked at run time against [0, size).
using GatherIndex = std::variant<Expr, Value>;
Value gather(const Value& x, const Shape& shape, const std::vector<GatherIndex>& index);

/// `positions`, of any integer dtype, as int64. At run time, one outside [0, size) is a fault.
Value checked_index(const Value& positions, const Expr& size);

/// Sends `updates`, which have `base`'s shape but for `axis`, to `positions` along that axis, in order.
/// `positions` broadcasts to `updates`, and is checked. Half types combine in float32.
Value scatter(const Value& base, int axis, const Value& positions, const Value& updates,
              std::optional<ReduceOp> combine = {});

/// Adds `fill`, a 0-d value, around `axis`. A negative amount crops.
Value pad(const Value& x, int axis, const Expr& before, const Expr& after, const Value& fill);

/// How many places a window of `taps` has along an axis of `size`.
Expr window_count(const Expr& size, const Expr& taps, const Window& window);
/// The reverse: the size of the axis that so many windows cover.
Expr covered_size(const Expr& places, const Expr& taps, const Window& window);
/// Slides `windows[i]`, of `taps[i]`, along axis `first_axis + i`. Those axes become the windows' places, and
/// an axis for each one's taps is added at the end.
Value unfold_windows(const Value& x, int first_axis, const Shape& taps, const std::vector<Window>& windows,
                     const Value& fill);

Value stored(const Value& x);

// Elementwise. Operands broadcast.

Value elementwise(ScalarOp op, std::vector<Value> operands);
/// Rounds, as a cast that the user wrote must.
Value cast(const Value& x, DType dtype);
/// Like `cast`, but float32 to a half type need not round until the value is stored.
Value convert(const Value& x, DType dtype);
Value bitcast(const Value& x, DType dtype);
/// `x` in its compute type.
Value widen(const Value& x);

Value operator-(const Value& x);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value where(const Value& condition, const Value& if_true, const Value& if_false);

// Reductions and contractions.

/// Keeps `axes`, with size 1. The result has `x`'s dtype; half types accumulate in float32.
Value reduce(ReduceOp op, const Value& x, const std::vector<int>& axes);
/// See Scan. The result has `x`'s dtype; float sums and products accumulate in float64.
Value scan(ReduceOp op, const Value& x, int axis);
Value argsort(const Value& x, int axis, bool descending);
/// See Convolution. The operands share a dtype.
Value convolution(const Value& x, const Value& weight, const Value& bias, const Convolution& options);
/// Along one axis, in `x`'s dtype, which should be a compute type. A row of -inf gives NaN, or zeros if
/// `safe`.
Value softmax(const Value& x, int axis, bool safe = false);
/// See Matmul. The result has `dtype`, by default the operands'.
Value matmul(const Value& a, const Value& b, const Value& bias = {}, std::optional<DType> dtype = {});
/// What `matmul` returned, with Matmul's `allows_tf32`.
Value with_tf32(const Value& product, std::optional<bool> allowed);
/// See Attention. `bias` has any float dtype and broadcasts.
Value attention(const Value& q, const Value& k, const Value& v, const Value& bias, Attention options);

/// `node` on other inputs of the same dtypes and shapes, simplified again.
Value rebuild(const Value& node, std::vector<Value> inputs);

}  // namespace castiron::ir
