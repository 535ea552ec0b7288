// Runs the system's C++ compiler. No shell is involved, and no text of the user's reaches it.
#include <fcntl.h>
#include <fmt/ranges.h>
#include <gnu/libc-version.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "codegen/builds.h"
#include "codegen/embedded_files.h"
#include "cpu/compiler/cpu_generator.h"
#include "runtime/cpu_architecture.h"
#include "runtime/mapped_file.h"

namespace castiron::cpu {
namespace {

namespace fs = std::filesystem;

struct Compiler {
  const char* command;
  const char* remedy;
};

Compiler compiler_for(const Target& target) {
  return cpu_runs(target.architecture) ? Compiler{"c++", "install g++ 11 or later"}
                                       : Compiler{"aarch64-linux-gnu-g++", "install g++-aarch64-linux-gnu"};
}

// Below this, starting another compiler costs more than it saves.
constexpr size_t kFewestKernelsInModule = 6;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "castiron-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
      fail("cannot create the temporary folder {}: {}", pattern, std::strerror(errno));
    }
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

void write_text(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path) << text << std::flush)) {
    fail("cannot write {}: {}", path.string(), std::strerror(errno));
  }
}

struct Outcome {
  bool succeeded = false;
  std::string messages;
};

Outcome run_compiler(const Compiler& compiler, std::vector<std::string> command,
                     const TemporaryFolder& folder) {
  command.insert(command.begin(), compiler.command);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);

  const fs::path log = folder.path() / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   S_IRUSR | S_IWUSR);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    fail("compiling for the CPU needs a C++ compiler, but '{}' does not start ({}): {}.", compiler.command,
         std::strerror(problem), compiler.remedy);
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) {
    fail("'{}' was stopped by signal {}.", compiler.command, WTERMSIG(status));
  }
  return {status == 0, std::string(map_file(log).text())};
}

/// They follow the source file, as libraries must.
std::vector<std::string> options_for(const Target& target) {
  std::vector<std::string> options{
      "-std=c++17", "-O3", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions", "-fno-math-errno",
      "-fno-trapping-math",
      // A value that two kernels compute must come out the same in both, so nothing is contracted to an FMA.
      "-ffp-contract=off", "-lm", "-lc", "-lgcc"};
  if (target.architecture.starts_with("x86-64")) {
    options.insert(options.end(), {"-march=" + target.architecture, "-mprefer-vector-width=512"});
  }
  return options;
}

std::string compiler_identity(const Target& target) {
  return fmt::format("{}\nglibc {}\n{}{}", fmt::join(options_for(target), " "), gnu_get_libc_version(),
                     environment_of({"COMPILER_PATH", "GCC_EXEC_PREFIX", "LIBRARY_PATH"}),
                     run_compiler(compiler_for(target), {"-v"}, TemporaryFolder()).messages);
}

std::string compile_module(const std::string& text, const Target& target) {
  const Compiler compiler = compiler_for(target);
  const TemporaryFolder folder;
  for (const EmbeddedFile& file : embedded_files()) {
    if (!std::string_view(file.path).starts_with("cuda/")) {
      write_text(folder.path() / file.path, file.text);
    }
  }
  const fs::path source = folder.path() / "kernels.cpp";
  const fs::path library = folder.path() / "kernels.so";
  const auto compile = [&](std::string_view code) {
    write_text(source, code);
    std::vector<std::string> command = options_for(target);
    command.insert(command.begin(), {"-I" + folder.path().string(), source, "-o", library});
    return run_compiler(compiler, command, folder);
  };

  const Outcome outcome = compile(text);
  if (outcome.succeeded) {
    return std::string(map_file(library).text());
  }
  if (const Outcome empty = compile(""); !empty.succeeded) {
    fail("'{}' is too old or incomplete to compile for {} ({}): {}.", compiler.command, target.architecture,
         empty.messages.substr(0, empty.messages.find('\n')), compiler.remedy);
  }
  fail("'{}' failed on the generated kernels:\n{:.4000}", compiler.command, outcome.messages);
}

}  // namespace

void build_modules(std::vector<KernelSource> sources, Program& program, const BuildOptions& options) {
  if (sources.empty()) {
    return;
  }
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  const size_t count = std::clamp<size_t>(sources.size() / kFewestKernelsInModule, 1, cores);
  std::vector<std::string> texts(count, "#include \"cpu/kernels/rows.h\"\n");
  for (KernelSource& source : sources) {
    source.kernel.module = static_cast<int>(program.kernels.size() % count);
    texts[source.kernel.module] += source.named_text();
    program.kernels.push_back(source.kernel);
  }

  const Toolchain toolchain{
      .identity = compiler_identity(program.target),
      .compile = [&](const std::string& text) { return compile_module(text, program.target); }};
  program.modules = build_all(texts, toolchain, options);
}

}  // namespace castiron::cpu
