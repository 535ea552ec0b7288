#include <castiron/castiron.h>
#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <set>

#include "programs.h"

namespace castiron::testing {
namespace {

::testing::AssertionResult refused(castiron_status status, std::string_view words) {
  const std::string_view error = castiron_last_error();
  return status == CASTIRON_ERROR && error.find(words) != std::string_view::npos
             ? ::testing::AssertionSuccess()
             : ::testing::AssertionFailure() << status << ": " << error;
}

class CApi : public FileTest {
 protected:
  void TearDown() override {
    unload();
    FileTest::TearDown();
  }

  void load(const castiron_options* options = nullptr) {
    ASSERT_EQ(castiron_engine_load(path().c_str(), options, &engine), CASTIRON_OK) << castiron_last_error();
    ASSERT_EQ(castiron_context_create(engine, &context), CASTIRON_OK);
  }

  void unload() {
    castiron_engine_destroy(std::exchange(engine, nullptr));
    castiron_context_destroy(std::exchange(context, nullptr));
  }

  /// Empty if the call fails.
  std::vector<float> run(const DLTensor& input) const {
    DLManagedTensor* output = nullptr;
    if (castiron_run(context, &input, 1, &output, 1, nullptr) != CASTIRON_OK) {
      return {};
    }
    return values_of(Tensor(output->dl_tensor, std::shared_ptr<DLManagedTensor>(output, output->deleter)));
  }

  castiron_engine* engine = nullptr;
  castiron_context* context = nullptr;
};

TEST_F(CApi, DescribesRunsAndRefits) {
  load();
  const castiron_tensor_info* inputs = nullptr;
  size_t count = 0;
  ASSERT_EQ(castiron_engine_inputs(engine, &inputs, &count), CASTIRON_OK);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(inputs->name, "x");
  EXPECT_EQ(describe({inputs->min_shape, 2}) + describe({inputs->max_shape, 2}), "[1, 3][512, 3]");
  EXPECT_EQ(run(counting({2, 3})), linear_result());

  const Tensor bias = counting({2}, 20);
  const DLTensor value = bias;
  const char* name = "bias";
  ASSERT_EQ(castiron_engine_refit(engine, &name, &value, 1, 1), CASTIRON_OK);

  const Tensor x = counting({2, 3});
  const DLTensor input = x;
  alignas(16) std::array<float, 4> output{};
  const auto provide = [](void* user, size_t, const int64_t*, int32_t) { return user; };
  ASSERT_EQ(castiron_run_into(context, &input, 1, provide, output.data(), nullptr), CASTIRON_OK);
  EXPECT_EQ(output, (std::array<float, 4>{25, 35, 34, 71}));
}

TEST_F(CApi, SharesWithAnEngineThatWasSavedWithoutWeights) {
  load();
  ASSERT_EQ(castiron_engine_save(engine, path().c_str(), /*with_weights=*/0), CASTIRON_OK);
  castiron_options* options = nullptr;
  ASSERT_EQ(castiron_options_create(&options), CASTIRON_OK);
  ASSERT_EQ(castiron_options_set_share(options, engine), CASTIRON_OK);
  unload();
  load(options);
  EXPECT_EQ(run(counting({2, 3})), linear_result());

  castiron_engine* too_small = nullptr;
  ASSERT_EQ(castiron_options_set_weight_budget(options, 1), CASTIRON_OK);
  EXPECT_TRUE(refused(castiron_engine_load(path().c_str(), options, &too_small), "needs at least"));
  castiron_options_destroy(options);
  EXPECT_EQ(Engine::load(path()).missing_weights(), Engine::load(path()).weight_names());
}

TEST_F(CApi, SetsAndResetsABuffer) {
  Program program = linear_program();
  program.signature.weights[1].written = true;
  program.state_bytes = {2 * sizeof(float)};
  program.placements[1] = dense_view(Space::State, 0, {2});
  std::get<MatmulStep>(program.plans[0].steps[0].action).bias = program.placements[1];
  write_engine_file(path(), program, linear_weights);
  load();

  const Tensor bias = counting({2}, 20);
  const DLTensor value = bias;
  ASSERT_EQ(castiron_engine_set_buffer(engine, "bias", &value, nullptr), CASTIRON_OK);
  EXPECT_EQ(run(counting({2, 3})), (std::vector<float>{25, 35, 34, 71}));
  ASSERT_EQ(castiron_engine_reset_buffers(engine, nullptr), CASTIRON_OK);
  EXPECT_EQ(run(counting({2, 3})), linear_result());
}

TEST_F(CApi, ReportsFailuresAsStatuses) {
  EXPECT_TRUE(refused(castiron_engine_load("absent.iron", nullptr, &engine), "No such file"));
  EXPECT_TRUE(refused(castiron_engine_load(nullptr, nullptr, &engine), "null"));
  EXPECT_TRUE(refused(castiron_context_create(nullptr, &context), "null"));
  EXPECT_TRUE(refused(castiron_options_set_share(nullptr, nullptr), "null"));
  load();
  EXPECT_TRUE(refused(castiron_run(context, nullptr, 0, nullptr, 0, nullptr), "has 1 inputs"));
  EXPECT_TRUE(run(counting({600, 3})).empty());
  EXPECT_TRUE(refused(CASTIRON_ERROR, "1 to 512"));
  EXPECT_EQ(run(counting({2, 3})), linear_result());
}

TEST_F(CApi, ReturnsAllMemoryToItsAllocator) {
  std::set<void*> blocks;
  const auto allocate = [](void* user, size_t bytes, void*) {
    return *static_cast<std::set<void*>*>(user)->insert(std::malloc(bytes)).first;
  };
  const auto release = [](void* user, void* memory, void*) {
    static_cast<std::set<void*>*>(user)->erase(memory);
    std::free(memory);
  };
  castiron_options* options = nullptr;
  ASSERT_EQ(castiron_options_create(&options), CASTIRON_OK);
  ASSERT_EQ(castiron_options_set_allocator(options, allocate, release, &blocks), CASTIRON_OK);
  load(options);
  castiron_options_destroy(options);
  EXPECT_EQ(run(counting({2, 3})), linear_result());
  EXPECT_FALSE(blocks.empty());
  unload();
  EXPECT_TRUE(blocks.empty());
}

castiron_status subtract_rows(void* /*user*/, castiron_host_call* call) {
  DLTensor x{};
  double rows = 0;
  void* result = nullptr;
  if (castiron_host_tensor(call, "x", &x) != CASTIRON_OK ||
      castiron_host_float(call, "rows", &rows) != CASTIRON_OK || rows > 2 ||
      castiron_host_add_result(call, x.dtype, x.shape, x.ndim, &result) != CASTIRON_OK) {
    return CASTIRON_ERROR;
  }
  std::ranges::transform(values_of({x, nullptr}), static_cast<float*>(result),
                         [&](float each) { return each - rows; });
  return CASTIRON_OK;
}

TEST_F(CApi, CallsAHostFunction) {
  ASSERT_EQ(castiron_register_host_function("tests.in_c.default", subtract_rows, nullptr), CASTIRON_OK);
  write_engine_file(path(), calling_program("tests.in_c.default"), linear_weights);
  load();
  EXPECT_TRUE(run(counting({3, 3})).empty());
  EXPECT_TRUE(refused(CASTIRON_ERROR, "tests.in_c.default failed"));
  EXPECT_EQ(run(counting({2, 3}, 2)), linear_result());
}

}  // namespace
}  // namespace castiron::testing
