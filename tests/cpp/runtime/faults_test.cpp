// Full disks, kills, exhausted memory and failing host functions.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>

#include "programs.h"

namespace castiron::testing {
namespace {

/// While it lives, writes past `bytes` in any file fail, as they do on a full disk.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit lower{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lower);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  sighandler_t handler_;
  rlimit before_{};
};

ptrdiff_t count_files(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

using Faults = FileTest;

TEST_F(Faults, AFullDiskLeavesTheOldFile) {
  const std::string original = contents();
  const Engine engine = Engine::load(path());
  engine.refit({{"bias", counting({2})}});
  for (size_t room = 0; room < original.size(); room += 300) {
    const FullDisk disk(room);
    ASSERT_TRUE(fails_with("cannot write", [&] { engine.save(path()); }));
  }
  EXPECT_EQ(contents(), original);
  EXPECT_EQ(count_files(path().parent_path()), 1);
}

TEST_F(Faults, APrivateFileStaysPrivate) {
  constexpr auto kPrivate = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  std::filesystem::permissions(path(), kPrivate);
  Engine::load(path()).save(path());
  EXPECT_EQ(std::filesystem::status(path()).permissions(), kPrivate);
}

TEST_F(Faults, AKillLeavesTheOldFile) {
  const std::string original = contents();
  const auto dying_halfway = [](const std::string& name) {
    if (name == "bias") {
      std::raise(SIGKILL);
    }
    return counting({2, 3}, 5);
  };
  const pid_t child = fork();
  if (child == 0) {
    write_engine_file(path(), linear_program(), dying_halfway);
    std::_Exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(contents(), original);
}

TEST_F(Faults, EveryAllocationMayFailOnce) {
  register_host_function("tests.same.default", [](const HostCall& call) { return std::vector{call["x"]}; });
  write_engine_file(path(), calling_program("tests.same.default"), linear_weights);
  const Tensor strided_input = strided(counting({12}), {2, 3}, {6, 2});
  const std::vector<float> expected =
      values_of(Engine::load(path()).context().run({{"x", strided_input}})[0]);

  int failures = 1;
  for (int failing = 0; failures == 1; ++failing) {
    int allocations = 0;
    const auto allocator = [&](size_t bytes, Stream stream) {
      return allocations++ == failing ? nullptr : default_allocator(kHost)(bytes, stream);
    };
    failures = 0;
    std::optional<Context> context;
    std::vector<float> result;
    while (result.empty() && failures <= 1) {
      try {
        if (!context) {
          context = Engine::load(path(), {.allocator = allocator}).context();
        }
        result = values_of(context->run({{"x", strided_input}})[0]);
      } catch (const Error& error) {
        EXPECT_NE(std::string(error.what()).find("out of memory"), std::string::npos) << error.what();
        ++failures;
      }
    }
    EXPECT_EQ(result, expected) << failing;
    EXPECT_EQ(failures, allocations > failing ? 1 : 0);
  }
}

TEST_F(Faults, AFailingHostFunctionFailsOnlyItsCall) {
  bool is_broken = true;
  register_host_function("tests.flaky.default", [&](const HostCall& call) {
    return is_broken ? throw std::logic_error("broken") : std::vector{call["x"]};
  });
  const Engine engine = make_engine(calling_program("tests.flaky.default"), linear_weights);
  Context context = engine.context();
  EXPECT_THROW(run_linear(context), std::logic_error);
  is_broken = false;
  engine.refit({{"bias", linear_weights("bias")}});
  EXPECT_EQ(run_linear(context), linear_result());
}

}  // namespace
}  // namespace castiron::testing
