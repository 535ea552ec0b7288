// Host functions and shared weights, as a C++ program uses them.
#include <gtest/gtest.h>

#include "programs.h"
#include "runtime/engine_state.h"

namespace castiron::testing {
namespace {

TEST(HostCall, RunsARegisteredFunction) {
  register_host_function("tests.subtract_rows.default", [](const HostCall& call) {
    const auto& x = std::get<Tensor>(call["x"].value);
    const auto rows = static_cast<float>(std::get<int64_t>(call["rows"].value));
    const Tensor result = call.allocate(x.dtype(), x.shape());
    std::ranges::transform(values_of(x), static_cast<float*>(result.data()),
                           [&](float each) { return each - rows; });
    return std::vector<HostValue>{{result}};
  });
  Context context = make_engine(calling_program("tests.subtract_rows.default"), linear_weights).context();
  context.run({{"x", counting({300, 3})}});
  EXPECT_EQ(values_of(context.run({{"x", counting({2, 3}, 2)}})[0]), linear_result());
}

TEST(HostCall, RefusesAMissingFunctionAndAWrongResult) {
  const Program program = calling_program("tests.wrong.default");
  EXPECT_TRUE(fails_with("register_host_function", [&] { make_engine(program, linear_weights); }));

  register_host_function("tests.wrong.default",
                         [](const HostCall&) { return std::vector<HostValue>{{counting({7})}}; });
  Context context = make_engine(program, linear_weights).context();
  EXPECT_TRUE(
      fails_with("should be float32 of shape [2, 3]", [&] { context.run({{"x", counting({2, 3})}}); }));
}

TEST(Sharing, HoldsWeightsOnceAndOutlivesTheLender) {
  std::optional<Engine> lender = make_engine(linear_program(), linear_weights);
  const auto never = [](const std::string& name) -> Tensor { fail("'{}' should have been lent", name); };
  const Engine borrower = make_engine(linear_program(), never, {.share = &*lender});
  EXPECT_EQ(borrower.state().weights.buffers, lender->state().weights.buffers);

  Program other_layout = linear_program();
  other_layout.placements[0].strides = {3, 1};
  const Engine copier = make_engine(other_layout, never, {.share = &*lender});
  EXPECT_EQ(values_of(copier.weight("weight")), values_of(linear_weights("weight")));

  lender.reset();
  EXPECT_EQ(values_of(borrower.context().run({{"x", counting({2, 3})}})[0]), linear_result());
}

}  // namespace
}  // namespace castiron::testing
