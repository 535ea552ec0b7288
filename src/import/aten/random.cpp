// Random ops. The generator is SplitMix64, whose nth number is a hash of `start + n * increment`, so any
// element can be computed alone, and fuses like other elementwise work. Each op hashes the call's seed into a
// start of its own. The numbers have PyTorch's distributions, but are not PyTorch's numbers.
#include "import/aten/random.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/recorder.h"

namespace castiron::aten {
namespace {

constexpr int kWordBits = 64;

Value word(uint64_t bits) {
  return ir::constant(static_cast<int64_t>(bits), DType::Int64);
}

/// The highest `count` bits, as a number that is not negative.
Value high_bits(const Value& x, int count) {
  return ir::elementwise(ScalarOp::ShiftRight, {x, word(kWordBits - count)}) &
         word((uint64_t{1} << count) - 1);
}

Value split_mix(const Value& start, const Value& position) {
  const auto fold = [](const Value& x, int shift) { return x ^ high_bits(x, kWordBits - shift); };
  Value x = start + position * word(0x9e3779b97f4a7c15);
  x = fold(x, 30) * word(0xbf58476d1ce4e5b9);
  x = fold(x, 27) * word(0x94d049bb133111eb);
  return fold(x, 31);
}

Value random_words(const Call& call, const Shape& shape) {
  if (call.has("generator")) {
    fail("Castiron only draws from the default generator");
  }
  const Value start = split_mix(word(0), call.sizes().recorder().random_key());
  return split_mix(start, ir::iota(flatten(coordinates_of(shape), shape), shape));
}

/// The bits of a float's significand, or of an integer's magnitude.
int digits_of(DType dtype) {
  switch (dtype) {
    case DType::Bool: return 1;
    case DType::UInt8:
    case DType::BFloat16: return 8;
    case DType::Float16: return 11;
    case DType::Float32: return 24;
    case DType::Float64: return 53;
    default:
      if (is_float(dtype) || is_complex(dtype)) {
        fail("Castiron does not draw random numbers of dtype {}", name_of(dtype));
      }
      return 8 * size_of(dtype) - 1;
  }
}

/// Uniform on (0, 1) in the compute type: its logarithm is finite, and not zero.
Value open_uniform(const Call& call, const Shape& shape, DType dtype) {
  const DType wide = compute_type(dtype);
  const int bits = digits_of(wide) - 1;
  return (ir::cast(high_bits(random_words(call, shape), bits), wide) + 0.5) * std::exp2(-bits);
}

/// Uniform on [low, high). The bias is at most (high - low) / 2^63.
Value random_integers(const Call& call, const Shape& shape, const Expr& low, const Expr& high) {
  call.sizes().require(is_less(low, high), "a random integer's lower bound is below its upper bound");
  const Value magnitude = high_bits(random_words(call, shape), kWordBits - 1);
  return ir::elementwise(ScalarOp::Fmod, {magnitude, ir::iota(high - low)}) + ir::iota(low);
}

/// What a factory, a `*_like` op or an in-place op is to fill.
struct Blank {
  Shape shape;
  DType dtype;
};

Blank blank_of(const Call& call) {
  return {call.has("size") ? call.shape("size") : call.tensor("self").shape(), call.result_record().dtype};
}

/// An op that fills a blank with what `draw` gives in the compute type.
Lowering distribution(const std::function<Value(const Call&, const Shape&, DType)>& draw) {
  return [draw](const Call& call) {
    const auto [shape, dtype] = blank_of(call);
    for (const Expr& size : shape) {
      call.sizes().require_at_most(0, size);
    }
    return ir::cast(draw(call, shape, dtype), dtype);
  };
}

Value uniform_between(const Call& call, const Shape& shape, DType dtype) {
  const DType wide = compute_type(dtype);
  const Value low = call.scalar("from", wide, 0);
  const Value high = call.scalar("to", wide, 1);
  const Value drawn = ir::cast(low + ir::widen(random_uniform(call, shape, dtype)) * (high - low), dtype);
  // Rounding may reach the upper bound, which is excluded.
  return where(equal(drawn, ir::cast(high, dtype)), ir::cast(low, dtype), drawn);
}

/// Either parameter may be a tensor or a number.
Value scaled_normal(const Call& call, const Shape& shape, DType dtype) {
  const DType wide = compute_type(dtype);
  const auto parameter = [&](std::string_view name, double fallback) {
    return call.has(name) ? call.sizes().align(ir::cast(call.operand(name).value, wide), shape)
                          : ir::constant(fallback, wide);
  };
  return parameter("mean", 0) + parameter("std", 1) * random_normal(call, shape, wide);
}

Value normal_of_tensors(const Call& call) {
  const Shape of_std = call.has("std") ? call.operand("std").value.shape() : Shape();
  const Shape shape = call.sizes().broadcast_shapes(call.operand("mean").value.shape(), of_std);
  const DType dtype = call.result_record().dtype;
  return ir::cast(scaled_normal(call, shape, dtype), dtype);
}

Value integers_between(const Call& call, const Shape& shape, DType /*dtype*/) {
  return random_integers(call, shape, call.size("low", 0), call.size("high"));
}

/// `random_`. Without an upper bound, it reaches the dtype's last exact integer.
Value integers_of_dtype(const Call& call, const Shape& shape, DType dtype) {
  const int digits = digits_of(dtype);
  if (!call.has("to") && digits == kWordBits - 1 && call.size("from", 0) == 0) {
    return high_bits(random_words(call, shape), digits);
  }
  if (!call.has("to") && digits == kWordBits - 1) {
    fail("Castiron needs an upper bound beside this lower one");
  }
  const Expr high = call.has("to") ? call.size("to") : (int64_t{1} << digits) + (is_float(dtype) ? 1 : 0);
  return random_integers(call, shape, call.size("from", 0), high);
}

Value bernoulli(const Call& call, const Shape& shape, DType /*dtype*/) {
  const bool takes_self = call.node().target.ends_with("bernoulli.default");
  const Value p = takes_self || call.has("p") ? call.operand(takes_self ? "self" : "p").value
                                              : ir::constant(0.5, DType::Float32);
  return random_mask(call, shape, call.sizes().align(p, shape));
}

/// Adds an index out of range to `positions` for each row of weights that is not a distribution.
Value checking_weights(const Value& positions, const Value& weights) {
  const int axis = weights.rank() - 1;
  const Value total = sum(weights, {axis});
  const Value valid = is_positive(total) & less(total, constant_like(total, kInfinity)) &
                      ~is_negative(ir::reduce(ReduceOp::Minimum, weights, {axis}));
  return ir::checked_index(where(valid, positions, ir::iota(-1)), weights.size(axis));
}

/// The first of the ascending `totals` that is above each target, found by bisection.
Value first_above(const Value& totals, const Value& targets) {
  const int axis = totals.rank() - 1;
  const Shape at = coordinates_of(targets.shape());
  const Value last = ir::iota(totals.size(axis) - 1);
  // PyTorch allows no more categories than float32 can count.
  const int64_t most = std::min(range_of(totals.size(axis)).upper, int64_t{1} << digits_of(DType::Float32));
  Value found = ir::iota(0, targets.shape());
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most))); step > 0; step /= 2) {
    std::vector<ir::GatherIndex> reads(at.begin(), at.end());
    reads[axis] = minimum(found + word(step - 1), last);
    found = where(less_equal(ir::gather(totals, targets.shape(), reads), targets), found + word(step), found);
  }
  return minimum(found, last);
}

Value multinomial(const Call& call) {
  const Value weights = ir::widen(call.value("self"));
  require_rank("self", weights.rank(), 1);
  const int axis = weights.rank() - 1;
  const Expr count = call.size("num_samples");
  call.sizes().require_at_most(1, min(count, weights.size(axis)));
  call.sizes().require_at_most(weights.size(axis), int64_t{1} << digits_of(DType::Float32));
  if (call.flag("replacement") && count != 1) {
    const Value totals = ir::scan(ReduceOp::Sum, ir::cast(weights, DType::Float64), axis);
    const Value fractions = random_uniform(call, splice(weights.shape(), axis, 1, {count}), DType::Float64);
    const Value targets = fractions * ir::slice(totals, axis, weights.size(axis) - 1, 1);
    return checking_weights(first_above(totals, targets), weights);
  }

  // Each category arrives after an exponential wait with its weight as the rate. The first to arrive are
  // drawn.
  call.sizes().require_at_most(count, weights.size(axis));
  const Value speed = weights / -log(open_uniform(call, weights.shape(), weights.dtype()));
  if (count != 1) {
    return checking_weights(ir::slice(ir::argsort(speed, axis, true), axis, 0, count), weights);
  }
  const Value is_first = equal(speed, ir::reduce(ReduceOp::Maximum, speed, {axis}));
  const Value position = ir::iota(coordinates_of(speed.shape())[axis], speed.shape());
  return checking_weights(ir::reduce(ReduceOp::Maximum, where(is_first, position, ir::iota(-1)), {axis}),
                          weights);
}

Value keep_mask(const Call& call, const Shape& shape, double p) {
  if (!(p >= 0 && p <= 1)) {
    fail("the dropout probability must be between 0 and 1, but is {}", p);
  }
  return random_mask(call, shape, ir::constant(1 - p, DType::Float32));
}

Value apply_dropout(const Value& x, const Value& keep, double p) {
  const Value wide = ir::widen(x);
  return ir::convert(wide * ir::cast(keep, wide.dtype()) * (p < 1 ? 1 / (1 - p) : 0), x.dtype());
}

/// Keeps the mean and variance that SELU gives, by setting dropped elements to its lower limit.
Value apply_alpha_dropout(const Value& x, const Value& keep, double p) {
  constexpr double kSeluLimit = 1.7580993408473766;
  const double scale = p < 1 ? 1 / std::sqrt((kSeluLimit * kSeluLimit * p + 1) * (1 - p)) : 0;
  const Value wide = ir::widen(x);
  const Value kept = ir::cast(keep, wide.dtype());
  return ir::convert(wide * kept * scale + (kept + (p - 1)) * (kSeluLimit * scale), x.dtype());
}

/// In evaluation mode the result is the input itself, so these count as views, and make their own writes.
Lowering dropout(Value (*apply)(const Value&, const Value&, double), bool whole_channels) {
  return [apply, whole_channels](const Call& call) {
    const bool in_place = call.has("self");
    const Tensor x = call.tensor(in_place ? "self" : "input");
    if (!call.flag("train") || call.real("p") == 0) {
      return x;
    }
    Shape shape = x.shape();
    if (whole_channels) {
      require_rank("input", x.rank(), 2);
      std::fill(shape.begin() + 2, shape.end(), 1);
    }
    const Tensor result = in_place ? x : Tensor(x.read());
    result.write(apply(x.read(), keep_mask(call, shape, call.real("p")), call.real("p")));
    return result;
  };
}

std::vector<Value> native_dropout(const Call& call) {
  const Value x = call.value("input");
  const double p = call.flag("train", true) ? call.real("p") : 0;
  if (p == 0) {
    return {x, ir::constant(1.0, DType::Bool, x.shape())};
  }
  const Value keep = keep_mask(call, x.shape(), p);
  return {apply_dropout(x, keep, p), keep};
}

}  // namespace

Value random_uniform(const Call& call, const Shape& shape, DType dtype) {
  const int bits = digits_of(dtype);
  const Value numerator = ir::cast(high_bits(random_words(call, shape), bits), compute_type(dtype));
  return ir::convert(numerator * std::exp2(-bits), dtype);
}

// The Box-Muller transform.
Value random_normal(const Call& call, const Shape& shape, DType dtype) {
  const Value radius = sqrt(log(open_uniform(call, shape, dtype)) * -2);
  const Value angle = open_uniform(call, shape, dtype) * (2 * std::numbers::pi);
  return ir::convert(radius * ir::elementwise(ScalarOp::Cos, {angle}), dtype);
}

Value random_mask(const Call& call, const Shape& shape, const Value& probability) {
  const bool is_precise = probability.dtype() == DType::Float64 && probability.rank() > 0;
  const DType dtype = is_precise ? DType::Float64 : DType::Float32;
  return less(random_uniform(call, shape, dtype), ir::cast(probability, dtype));
}

Value random_dropout(const Call& call, const Value& x, double p) {
  return p == 0 ? x : apply_dropout(x, keep_mask(call, x.shape(), p), p);
}

void define_random(Operators& ops) {
  using Size = const Shape&;
  ops.define({"rand", "rand.generator", "rand_like", "rand_like.generator"}, distribution(random_uniform));
  ops.define({"randn", "randn.generator", "randn_like", "randn_like.generator"}, distribution(random_normal));
  ops.define({"uniform"}, distribution(uniform_between));
  ops.define({"normal_functional", "normal", "normal.float_float"}, distribution(scaled_normal));
  ops.define({"normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor"}, normal_of_tensors);
  ops.define({"log_normal"}, distribution([](const Call& call, Size shape, DType dtype) {
               const Value standard = random_normal(call, shape, compute_type(dtype));
               return exp(call.real("mean", 1) + standard * call.real("std", 2));
             }));
  ops.define({"exponential"}, distribution([](const Call& call, Size shape, DType dtype) {
               return log(open_uniform(call, shape, dtype)) / -call.real("lambd", 1);
             }));
  ops.define({"cauchy"}, distribution([](const Call& call, Size shape, DType dtype) {
               const Value angle = (open_uniform(call, shape, dtype) - 0.5) * std::numbers::pi;
               return call.real("median", 0) +
                      ir::elementwise(ScalarOp::Tan, {angle}) * call.real("sigma", 1);
             }));
  ops.define({"geometric"}, distribution([](const Call& call, Size shape, DType /*dtype*/) {
               return floor(log(open_uniform(call, shape, DType::Float64)) / std::log1p(-call.real("p"))) + 1;
             }));
  ops.define({"bernoulli", "bernoulli.p", "bernoulli.float", "bernoulli.Tensor"}, distribution(bernoulli));

  ops.define({"randint", "randint.generator", "randint.low", "randint.low_generator", "randint_like",
              "randint_like.low_dtype"},
             distribution(integers_between));
  ops.define({"random", "random.from", "random.to"}, distribution(integers_of_dtype));
  ops.define({"randperm", "randperm.generator"}, [](const Call& call) {
    call.sizes().require_at_most(0, call.size("n"));
    return ir::cast(ir::argsort(random_words(call, {call.size("n")}), 0, false), call.result_record().dtype);
  });
  ops.define({"multinomial"}, multinomial);

  ops.view({"dropout"}, dropout(apply_dropout, false));
  ops.view({"feature_dropout"}, dropout(apply_dropout, true));
  ops.view({"alpha_dropout"}, dropout(apply_alpha_dropout, false));
  ops.view({"feature_alpha_dropout"}, dropout(apply_alpha_dropout, true));
  ops.define({"native_dropout"}, native_dropout);
}

}  // namespace castiron::aten
