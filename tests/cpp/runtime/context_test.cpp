#include <gtest/gtest.h>

#include <thread>

#include "programs.h"

namespace castiron::testing {
namespace {

Context linear_context(const Program& program = linear_program()) {
  return make_engine(program, linear_weights).context();
}

/// The linear program, writing its result over a second input.
Program in_place_program() {
  Program program = linear_program();
  program.signature.inputs.push_back({program.signature.outputs[0], /*written=*/true});
  program.signature.outputs.clear();
  std::get<MatmulStep>(program.plans[0].steps[0].action).out.buffer = {Space::Input, 1};
  return program;
}

TEST(Context, OutputsSurviveLaterCalls) {
  Context context = linear_context();
  const Tensor first = context.run({{"x", counting({2, 3})}})[0];
  context.run({{"x", counting({2, 3}, 7)}});
  EXPECT_EQ(values_of(first), linear_result());
}

TEST(Context, ServesMoreShapesThanItCaches) {
  Context context = linear_context();
  for (int64_t rows = 1; rows <= 300; ++rows) {
    const Tensor y = context.run({{"x", counting({rows, 3})}})[0];
    ASSERT_EQ(values_of(y).back(), static_cast<float>((36 * (rows - 1)) + 25));
  }
  EXPECT_EQ(values_of(context.run({{"x", counting({2, 3})}})[0]), linear_result());
}

TEST(Context, StagesStridedAndMisalignedInputs) {
  Context context = linear_context();
  const Tensor storage = counting({64});
  for (const Tensor& x : {strided(storage, {4, 3}, {1, 4}), strided(storage, {4, 3}, {3, 1}, 1),
                          strided(storage, {4, 3}, {0, 2}), strided(storage, {4, 3}, {-5, 1}, 40)}) {
    const Tensor dense = counting({4, 3});
    std::ranges::copy(values_of(x), static_cast<float*>(dense.data()));
    EXPECT_EQ(values_of(context.run({{"x", x}})[0]), values_of(context.run({{"x", dense}})[0]));
  }
}

TEST(Context, WritesThroughToAStridedInput) {
  const Tensor storage = counting({6});
  linear_context(in_place_program()).run({{"x", counting({2, 3})}, {"y", strided(storage, {2, 2}, {1, 3})}});
  EXPECT_EQ(values_of(storage), (std::vector<float>{15, 24, 2, 25, 61, 5}));
}

TEST(Context, RefusesWritesThatItCannotReproduce) {
  Program program = in_place_program();
  const Tensor x = counting({2, 3});
  const auto run_with = [&](const Tensor& y) {
    return [&] { linear_context(program).run({{"x", x}, {"y", y}}); };
  };
  EXPECT_TRUE(fails_with("overlaps input 'x'", run_with(strided(x, {2, 2}, {2, 1}, 2))));
  EXPECT_TRUE(fails_with("share memory along axis 0", run_with(strided(counting({2}), {2, 2}, {0, 1}))));

  program.signature.inputs[1].required_strides = Shape{2, 1};
  EXPECT_TRUE(fails_with("exported strides, [2, 1]", run_with(strided(counting({4}), {2, 2}, {1, 2}))));
}

TEST(Context, NamesWhatIsWrongWithAnInput) {
  Context context = linear_context();
  const auto run = [&](const std::vector<NamedInput>& inputs) { return [&] { context.run(inputs); }; };
  const Tensor x = counting({2, 3});
  DLTensor on_gpu = x;
  on_gpu.device = {kDLCUDA, 1};
  DLTensor integers = x;
  integers.dtype = to_dlpack(DType::Int32);

  EXPECT_TRUE(fails_with("input 'x' is missing", run({})));
  EXPECT_TRUE(fails_with("no input named 'z'. This engine takes 'x'", run({{"z", x}})));
  EXPECT_TRUE(fails_with("more than once", run({{"x", x}, {"x", x}})));
  EXPECT_TRUE(fails_with("on device cuda:1, but this engine runs on cpu", run({{"x", on_gpu}})));
  EXPECT_TRUE(fails_with("dtype int32, but this engine was compiled for float32", run({{"x", integers}})));
  EXPECT_TRUE(fails_with("2 axes: [rows, 3]", run({{"x", counting({3})}})));
  EXPECT_TRUE(fails_with("size 4 on axis 1, but this engine was compiled for exactly 3",
                         run({{"x", counting({2, 4})}})));
  EXPECT_TRUE(fails_with("1 to 512. Compile again with a larger max", run({{"x", counting({640, 3})}})));
  EXPECT_TRUE(fails_with("smaller min", run({{"x", counting({0, 3})}})));
  EXPECT_EQ(values_of(context.run({{"x", x}})[0]), linear_result());
}

TEST(Context, ChecksDerivedSizesAndGuards) {
  constexpr Range kRange{1, 100};
  const Expr n = Expr::size(0, kRange);
  Program program = empty_program();
  program.signature.symbols = {{.name = "n", .range = kRange, .example = 2}};
  program.signature.inputs = {{{"a", DType::Float32, {(2 * n) + 1}}}, {{"b", DType::Float32, {n}}}};
  program.signature.guards = {{is_equal(mod(n, 2), 0), "n % 2 == 0"}};
  Context context = make_engine(program, {}).context();
  const auto run = [&](int64_t a, int64_t b) {
    return [&context, a, b] { context.run({{"a", counting({a})}, {"b", counting({b})}}); };
  };

  EXPECT_NO_THROW(run(9, 4)());
  EXPECT_TRUE(fails_with("sizes of the form", run(8, 4)));
  EXPECT_TRUE(fails_with("compiled for 3 to 201", run(203, 101)));
  EXPECT_TRUE(fails_with("where n = 4 (from axis 0 of 'a')", run(9, 5)));
  EXPECT_TRUE(fails_with("guard n % 2 == 0, where n = 3", run(7, 3)));
}

TEST(Context, RunsTheFirstPlanWhoseConditionHolds) {
  Program program = linear_program();
  program.plans.push_back(program.plans[0]);
  program.plans[0].condition = is_less(program.signature.inputs[0].shape[0], 2);
  std::get<MatmulStep>(program.plans[0].steps[0].action).bias.reset();
  Context context = linear_context(program);
  EXPECT_EQ(values_of(context.run({{"x", counting({1, 3})}})[0]), (std::vector<float>{5, 14}));
  EXPECT_EQ(values_of(context.run({{"x", counting({2, 3})}})[0]), linear_result());
}

TEST(Context, RefusesMisalignedOutputMemory) {
  const Tensor x = counting({2, 3});
  const Tensor storage = counting({8});
  const auto misaligned = [&](int, std::span<const int64_t>) {
    return static_cast<float*>(storage.data()) + 1;
  };
  EXPECT_TRUE(
      fails_with("output 'y'", [&] { linear_context().run_into(std::array<DLTensor, 1>{x}, misaligned); }));
}

TEST(Engine, ServesAContextOnEachThread) {
  const Engine engine = make_engine(linear_program(), linear_weights);
  const auto serve = [&] {
    Context context = engine.context();
    for (int call = 0; call < 50; ++call) {
      EXPECT_EQ(values_of(context.run({{"x", counting({2, 3})}})[0]), linear_result());
    }
  };
  const std::jthread other(serve);
  serve();
}

TEST(Engine, ReturnsAllMemoryToItsAllocator) {
  std::vector<std::weak_ptr<void>> blocks;
  const Allocator tracking = [&](size_t bytes, Stream stream) {
    std::shared_ptr<void> block = default_allocator(kHost)(bytes, stream);
    blocks.push_back(block);
    return block;
  };
  make_engine(linear_program(), linear_weights, {.allocator = tracking})
      .context()
      .run({{"x", counting({2, 3})}});
  EXPECT_FALSE(blocks.empty());
  EXPECT_TRUE(std::ranges::all_of(blocks, &std::weak_ptr<void>::expired));
}

TEST(Engine, MayKeepNoScratchMemory) {
  const auto token = std::make_shared<int>();
  const auto allocator = [&](size_t bytes, Stream stream) {
    const std::shared_ptr<void> memory = default_allocator(kHost)(bytes, stream);
    return std::shared_ptr<void>(memory.get(), [memory, token](void*) {});
  };
  Program program = linear_program();
  program.plans[0].scratch_bytes = {1024};
  Context context =
      make_engine(program, linear_weights, {.allocator = allocator}, {.keeps_scratch = false}).context();
  const auto blocks_before = token.use_count();
  EXPECT_EQ(run_linear(context), linear_result());
  EXPECT_EQ(token.use_count(), blocks_before);
}

TEST(Engine, TakesStridedWeightsAndGivesThemBack) {
  const Tensor weight = strided(counting({12}), {2, 3}, {1, 4});
  const Engine engine = make_engine(
      linear_program(), [&](const std::string& name) { return name == "weight" ? weight : counting({2}); });
  EXPECT_EQ(values_of(engine.weight("weight")), (std::vector<float>{0, 4, 8, 1, 5, 9}));
  EXPECT_TRUE(fails_with("no weight named 'other'", [&] { engine.weight("other"); }));
}

TEST(Engine, RefusesAnotherProcessorsCode) {
  Program program = linear_program();
  program.target.architecture = "riscv64";
  EXPECT_TRUE(fails_with("compiled for riscv64", [&] { make_engine(program, linear_weights); }));
}

}  // namespace
}  // namespace castiron::testing
