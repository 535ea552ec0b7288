#include "base/expr.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "base/error.h"
#include "base/shape.h"

namespace castiron {
namespace {

const Expr kBatch = Expr::size(0, {1, 32});
const Expr kLength = Expr::size(1, {1, Range::kHighest});

Expr parse(std::string_view text) {
  return parse_expr(text, [](std::string_view name) {
    if (name != "s0" && name != "s1" && name != "L['a]'].size()[1]") {
      fail("unknown name {}", name);
    }
    return name == "s0" ? kBatch : kLength;
  });
}

TEST(Expr, ReshapeAndItsInverseCancel) {
  for (const Shape& shape : {Shape{kBatch, kLength, 12, 64}, Shape{3, kLength + 1, 1, kBatch}}) {
    const Shape coordinates = coordinates_of(shape);
    EXPECT_EQ(unflatten(flatten(coordinates, shape), shape), coordinates);

    const Expr position = Expr::variable(0, element_count(shape));
    EXPECT_EQ(flatten(unflatten(position, shape), shape), position);
  }
}

TEST(Expr, ProvesBoundsThroughSymbolicExtents) {
  const Expr row = Expr::variable(0, kBatch * kLength);
  EXPECT_TRUE(provably_less(floor_div(row, kLength), kBatch));
  EXPECT_TRUE(provably_less_equal(kLength, kBatch * kLength));
  EXPECT_FALSE(provably_less(kLength, kBatch * kLength));
  EXPECT_EQ(min(kLength, Range::kHighest), kLength);
}

TEST(Expr, ParsesGuardsAndSympy) {
  EXPECT_EQ(parse("Mul(Integer(-2), FloorDiv(Symbol('s1', positive=True), Integer(3)))"),
            floor_div(kLength, 3) * -2);
  const Expr guard = parse("(L['a]'].size()[1] % 2) == 0 and not 4 < s1 <= 8");
  EXPECT_EQ(evaluate(guard, std::array<int64_t, 2>{1, 4}), 1);
  EXPECT_EQ(evaluate(guard, std::array<int64_t, 2>{1, 3}), 0);
  EXPECT_EQ(evaluate(guard, std::array<int64_t, 2>{1, 8}), 0);
}

TEST(Expr, RoundsFloatsOnlyWhereThatIsExact) {
  const auto at_13 = [](const char* text) { return evaluate(parse(text), std::array<int64_t, 2>{1, 13}); };
  EXPECT_EQ(at_13("CeilToInt(IntTrueDiv(Symbol('s1'), Integer(3)))"), 5);
  EXPECT_EQ(at_13("TruncToInt(Mul(Float('0.75', precision=53), ToFloat(Symbol('s1'))))"), 9);
  EXPECT_EQ(at_13("math.trunc(-0.5*float(s1))"), -6);
  EXPECT_EQ(at_13("math.floor((s1 + 1) / 3)"), 4);
  EXPECT_THROW(parse("math.floor(0.57*float(s1))"), Error);
  EXPECT_THROW(parse("math.floor(s1 / 49 * 49)"), Error);
}

TEST(Expr, RefusesWhatItCannotRead) {
  for (const char* text :
       {"", "s0 +", "s0 / 2", "1.5", "__import__('os')", "s0 // 0", "99999999999999999999"}) {
    EXPECT_THROW(parse(text), Error) << text;
  }
  EXPECT_THROW(parse(std::string(100000, '(')), Error);
}

// A random expression, with its value at one point computed without any simplification.
struct Sample {
  Expr expr;
  int64_t value = 0;
};

Sample random_sample(std::mt19937& random, const std::vector<Sample>& leaves, int depth) {
  if (depth == 0) {
    const int64_t number = static_cast<int64_t>(random() % 13) - 4;
    return random() % 3 == 0 ? Sample{number, number} : leaves[random() % leaves.size()];
  }
  const Sample a = random_sample(random, leaves, depth - 1);
  const Sample b = random_sample(random, leaves, static_cast<int>(random() % depth));
  const int64_t quotient = b.value == 0 ? 0 : floor_div(a.value, b.value).offset();
  switch (random() % (b.value == 0 ? 5 : 9)) {
    case 0: return {a.expr + b.expr, a.value + b.value};
    case 1: return {a.expr - b.expr, a.value - b.value};
    case 2: return {a.expr * b.expr, a.value * b.value};
    case 3: return {min(a.expr, b.expr), std::min(a.value, b.value)};
    case 4: return {max(a.expr, b.expr), std::max(a.value, b.value)};
    case 5:
    case 6: return {floor_div(a.expr, b.expr), quotient};
    default: return {mod(a.expr, b.expr), a.value - quotient * b.value};
  }
}

TEST(Expr, SimplificationKeepsValues) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const auto draw = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
    const std::array sizes{1 + draw(4), 1 + draw(6)};
    const Shape point{draw(sizes[1]), draw(4), draw(sizes[0] * sizes[1])};
    const Shape variables = coordinates_of(Shape{kLength, 4, kBatch * kLength});
    std::vector<Sample> leaves{{kBatch, sizes[0]}, {kLength, sizes[1]}};
    for (size_t i = 0; i < point.size(); ++i) {
      leaves.push_back({variables[i], point[i].offset()});
    }

    const Sample sample = random_sample(random, leaves, 4);
    const Expr at_point = substitute_variables(rejoin(sample.expr), point);
    ASSERT_EQ(evaluate(at_point, sizes), sample.value) << to_string(sample.expr);
    ASSERT_LE(range_of(sample.expr).lower, sample.value) << to_string(sample.expr);
    ASSERT_GE(range_of(sample.expr).upper, sample.value) << to_string(sample.expr);
    ASSERT_EQ(evaluate(parse(to_string(at_point)), sizes), sample.value) << to_string(at_point);
  }
}

}  // namespace
}  // namespace castiron
