// Refitting, engines without weights, and streaming.
#include <castiron/safetensors.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <future>

#include "programs.h"

namespace castiron::testing {
namespace {

const std::vector<float> kWithLargerBias{25, 35, 34, 71};

NamedTensors larger_bias() {
  return {{"bias", counting({2}, 20)}};
}

TEST(Refit, ChangesPartOfAJoinedBufferUnderAContext) {
  const Engine engine = make_engine(linear_program(), linear_weights);
  Context context = engine.context();
  EXPECT_EQ(run_linear(context), linear_result());
  engine.refit(larger_bias());
  EXPECT_EQ(run_linear(context), kWithLargerBias);

  const Tensor transposed = strided(counting({6}), {2, 3}, {1, 2});
  engine.refit({{"weight", transposed}, {"other", transposed}}, {.strict = false});
  EXPECT_EQ(values_of(engine.weight("weight")), values_of(transposed));
}

TEST(Refit, ChangesNothingIfRefused) {
  bool has_memory = true;
  const auto allocator = [&](size_t bytes, Stream stream) {
    return has_memory ? default_allocator(kHost)(bytes, stream) : nullptr;
  };
  const Engine engine = make_engine(linear_program(), linear_weights, {.allocator = allocator});
  const auto refit_with = [&](const std::string& name, const Tensor& value) {
    engine.refit({{"bias", counting({2}, 20)}, {name, value}});
  };
  EXPECT_TRUE(fails_with("no weight named 'other'", [&] { refit_with("other", counting({2})); }));
  EXPECT_TRUE(fails_with("shape [3, 2]", [&] { refit_with("weight", counting({3, 2})); }));
  has_memory = false;
  EXPECT_TRUE(
      fails_with("out of memory", [&] { refit_with("weight", strided(counting({6}), {2, 3}, {1, 2})); }));
  has_memory = true;

  Context context = engine.context();
  EXPECT_EQ(run_linear(context), linear_result());
}

TEST(Refit, IsNeverSeenHalfDone) {
  const Engine engine = make_engine(linear_program(), linear_weights);
  const NamedTensors first{{"weight", linear_weights("weight")}, {"bias", linear_weights("bias")}};
  const NamedTensors second{{"weight", counting({2, 3}, 1)}, {"bias", counting({2}, 20)}};
  const std::vector<float> second_result{28, 38, 46, 83};

  std::atomic<int> calls_left = 400;
  const auto serve = [&] {
    Context context = engine.context();
    while (calls_left-- > 0) {
      const std::vector<float> result = run_linear(context);
      EXPECT_TRUE(result == linear_result() || result == second_result);
    }
  };
  const std::array servers{std::async(std::launch::async, serve), std::async(std::launch::async, serve)};
  while (calls_left > 0) {
    engine.refit(second);
    engine.refit(first);
  }
}

TEST(Refit, IsRefusedInsideAHostCall) {
  std::optional<Engine> engine;
  register_host_function("tests.refit.default", [&](const HostCall& call) {
    engine->refit(larger_bias());
    return std::vector<HostValue>{call["x"]};
  });
  engine = make_engine(calling_program("tests.refit.default"), linear_weights);
  Context context = engine->context();
  EXPECT_TRUE(fails_with("inside a host call", [&] { run_linear(context); }));
}

using WithoutWeights = FileTest;

TEST_F(WithoutWeights, RunsOnceFilledFromSafetensors) {
  Engine::load(path()).save(path(), {.weights = false});
  const Engine engine = Engine::load(path());
  Context context = engine.context();
  engine.refit(larger_bias());
  EXPECT_EQ(engine.missing_weights(), std::vector<std::string>{"weight"});
  EXPECT_TRUE(fails_with("such as 'weight'", [&] { run_linear(context); }));
  EXPECT_TRUE(fails_with("has no value", [&] { engine.weight("weight"); }));

  const std::filesystem::path weights = path().parent_path() / "weights.safetensors";
  write_safetensors(weights, {{"weight", linear_weights("weight")}});
  engine.refit(read_safetensors(weights));
  EXPECT_EQ(run_linear(context), kWithLargerBias);
}

constexpr int kLayers = 7;
constexpr int kWidth = 8;
constexpr size_t kLayerBytes = sizeof(float) * kWidth * kWidth;

/// x @ w0 @ w1 ... @ w6 @ w0.
Program chain_program() {
  const Shape square{1, kWidth, kWidth};
  Program program = empty_program();
  program.signature.inputs = {{{"x", DType::Float32, square}}};
  program.signature.outputs = {{"y", DType::Float32, square}};
  program.plans[0].scratch_bytes = {kLayerBytes, kLayerBytes};
  for (int i = 0; i < kLayers; ++i) {
    program.signature.weights.push_back({{std::to_string(i), DType::Float32, square}});
    program.weight_bytes.push_back(kLayerBytes);
    program.placements.push_back(dense_view(Space::Weight, i, square));
  }
  View value = dense_view(Space::Input, 0, square);
  for (int i = 0; i <= kLayers; ++i) {
    const View result =
        i == kLayers ? dense_view(Space::Output, 0, square) : dense_view(Space::Scratch, i % 2, square);
    program.plans[0].steps.push_back(
        {"layer", MatmulStep{.a = value, .b = program.placements[i % kLayers], .out = result}});
    value = result;
  }
  return program;
}

TEST(Streaming, GivesTheSameBitsWithinEveryBudget) {
  const auto weights = [](const std::string& name) {
    return counting({1, kWidth, kWidth}, std::stof(name) - 32);
  };
  const auto run = [&](std::optional<size_t> budget, size_t& device_bytes) {
    const auto allocator = [&](size_t bytes, Stream stream) {
      device_bytes += bytes - kBufferAlignment;
      return default_allocator(kHost)(bytes, stream);
    };
    Context context =
        make_engine(chain_program(), weights, {.allocator = allocator, .weight_budget = budget}).context();
    return values_of(context.run({{"x", counting({1, kWidth, kWidth})}})[0]);
  };
  size_t unlimited_bytes = 0;
  const std::vector<float> expected = run(std::nullopt, unlimited_bytes);
  const size_t other_bytes = unlimited_bytes - (kLayers * kLayerBytes);

  EXPECT_EQ(make_engine(chain_program(), weights).smallest_weight_budget(), 2 * kLayerBytes);
  for (size_t budget = 2 * kLayerBytes; budget <= kLayers * kLayerBytes; budget += kLayerBytes) {
    size_t bytes = 0;
    EXPECT_EQ(run(budget, bytes), expected) << budget;
    EXPECT_EQ(bytes, other_bytes + budget);
  }
  EXPECT_TRUE(fails_with("needs at least 512", [&] { run(kLayerBytes, unlimited_bytes); }));
}

}  // namespace
}  // namespace castiron::testing
