#include "runtime/engine_file.h"

#include <gtest/gtest.h>

#include <fstream>
#include <iterator>

#include "programs.h"
#include "runtime/program_json.h"
#include "runtime/report.h"
#include "runtime/targets.h"

namespace castiron::testing {
namespace {

/// Has every kind of record, and awkward text. Its code is not real.
Program gpu_program() {
  Program program = linear_program();
  const Expr rows = program.signature.inputs[0].shape[0];
  program.target = {Target::Device::Cuda, "sm_90"};
  program.signature.guards = {{is_equal(mod(rows, 2), 0), "rows % 2 == 0"}};
  program.signature.inputs[0].required_strides = Shape{3, 1};
  program.modules = {std::string("code\0with a zero", 16), ""};
  program.kernels = {
      {.symbol = "k", .kind = "loop", .module = 1, .threads = 128, .waits_for_predecessor = true}};
  program.strided_copy_kernel = 0;
  program.plans[0].scratch_bytes = {rows * 1024};
  const TensorMap map{dense_view(Space::Scratch, 0, {rows, 64}), {8, 64}};
  program.plans[0].steps.push_back(
      {"\"quoted\"\n{braces}\x1b", KernelStep{.arguments = {Buffer{Space::Output, 0}, min(rows, 7), map},
                                              .work_items = ceil_div(rows, 8)}});
  return program;
}

class EngineFileTest : public FileTest {
 protected:
  ::testing::AssertionResult refuses(const std::string& bytes, std::string_view message) const {
    std::ofstream(path(), std::ios::binary) << bytes;
    return fails_with(message, [&] { Engine::load(path()); });
  }
};

TEST_F(EngineFileTest, LoadsRunsAndSavesTheSameBytes) {
  const std::string original = contents();
  const Engine engine = Engine::load(path());
  EXPECT_EQ(values_of(engine.context().run({{"x", counting({2, 3})}})[0]), linear_result());
  engine.save(path());
  EXPECT_EQ(contents(), original);
}

TEST_F(EngineFileTest, HoldsAGpuProgramWithoutAGpu) {
  const Program program = gpu_program();
  write_engine_file(path(), program, linear_weights);
  const EngineFile file(path());
  EXPECT_EQ(program_to_json(file.program()), program_to_json(program));
  EXPECT_EQ(file.program().modules, program.modules);
  EXPECT_EQ(file.program().signature.guards[0].holds, program.signature.guards[0].holds);
  EXPECT_EQ(file.program().plans[0].steps[1].label, program.plans[0].steps[1].label);
  EXPECT_EQ(values_of(file.weight("bias").value()), (std::vector<float>{10, 11}));
}

TEST_F(EngineFileTest, NamesWhyAFileIsRefused) {
  const std::string original = contents();
  std::string newer = original;
  newer[8] = 3;
  EXPECT_TRUE(refuses(newer, "format version 3"));
  EXPECT_TRUE(refuses("", "is empty"));
  EXPECT_TRUE(refuses("some text", "not a Castiron engine"));
  EXPECT_TRUE(refuses("PK\x03\x04", "castiron compile"));
  for (size_t size = 1; size < original.size(); size += 7) {
    ASSERT_TRUE(refuses(original.substr(0, size), "truncated")) << size;
  }
  EXPECT_TRUE(fails_with("No such file", [&] { Engine::load(path().parent_path() / "absent"); }));
  EXPECT_TRUE(fails_with("not a regular file", [&] { Engine::load(path().parent_path()); }));
}

TEST_F(EngineFileTest, NoticesAnyChangedByteOutsideThePadding) {
  const std::string original = contents();
  for (size_t position = 0; position < original.size(); ++position) {
    if (original[position] != 0) {
      std::string damaged = original;
      ++damaged[position];
      ASSERT_TRUE(refuses(damaged, "model.iron")) << position;
    }
  }
}

TEST_F(EngineFileTest, AFailedWriteChangesNothing) {
  const std::string original = contents();
  const auto wrong_shape = [](const std::string&) { return counting({5}); };
  EXPECT_TRUE(fails_with("weight 'weight' is float32 of shape [5]",
                         [&] { write_engine_file(path(), linear_program(), wrong_shape); }));
  EXPECT_EQ(contents(), original);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path().parent_path()), {}), 1);
}

TEST_F(EngineFileTest, HoldsSeveralTargetsAndChoosesTheBest) {
  Program program = gpu_program();
  for (const char* architecture : {"compute_80", "sm_80", "compute_100", "sm_86"}) {
    Program other = gpu_program();
    other.target.architecture = architecture;
    other.modules[1] = architecture;
    add_target(program, other);
  }
  write_engine_file(path(), program, linear_weights);
  program = EngineFile(path()).program();

  for (const auto& [gpu, best] : {std::pair{"sm_80", "sm_80"},
                                  {"sm_89", "sm_86"},
                                  {"sm_103", "compute_100"},
                                  {"sm_130", "compute_100"}}) {
    program = select_target(program, gpu);
    EXPECT_EQ(program.target.architecture, best);
    EXPECT_EQ(program.modules.at(program.kernels[0].module), best);
    EXPECT_EQ(program.signature.weights.size(), 2);
  }
  EXPECT_EQ(select_target(program, "sm_90").target.architecture, "sm_90");
  EXPECT_FALSE(runs_on(program, "sm_75"));
  EXPECT_TRUE(fails_with("compiled for sm_90, but the GPU is sm_100",
                         [] { select_target(gpu_program(), "sm_100"); }));
}

TEST(Report, ShowsMemoryAndEscapesLabels) {
  const std::string text = report_text(gpu_program());
  EXPECT_NE(text.find("2.0 KiB at the exported sizes, 512.0 KiB at the largest"), std::string::npos) << text;
  EXPECT_NE(text.find(R"("quoted"\x0a{braces}\x1b)"), std::string::npos) << text;
  EXPECT_NE(report_json(gpu_program()).find(R"("largest_scratch_bytes": 524288)"), std::string::npos);
}

}  // namespace
}  // namespace castiron::testing
