// Runs the system's C++ compiler. No shell is involved, and no text of the user's reaches it.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "codegen/embedded_files.h"
#include "cpu/compiler/cpu_generator.h"

namespace castiron::cpu {
namespace {

namespace fs = std::filesystem;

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

std::string read_file(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

void run_compiler(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    fail("compiling for the CPU needs a C++ compiler, but '{}' does not start: {}. Install g++.", command[0],
         std::strerror(problem));
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    fail("'{}' failed on the generated kernels:\n{:.4000}", command[0], read_file(log));
  }
}

std::string compile_module(const fs::path& stem, std::string_view text, const Target& target) {
  const std::string source = stem.string() + ".cpp";
  const std::string library = stem.string() + ".so";
  write_text(source, text);
  std::vector<std::string> command{
      "c++", "-std=c++17", "-O3", "-shared", "-fPIC", "-nostdlib", "-fno-exceptions", "-fno-math-errno",
      "-fno-trapping-math",
      // A value that two kernels compute must come out the same in both, so nothing is contracted to an FMA.
      "-ffp-contract=off", "-I" + stem.parent_path().string(), source, "-o", library, "-lm", "-lc", "-lgcc"};
  if (target.architecture.starts_with("x86-64")) {
    command.insert(command.end(), {"-march=" + target.architecture, "-mprefer-vector-width=512"});
  }
  run_compiler(command, stem.string() + ".log");
  return read_file(library);
}

}  // namespace

void build_modules(std::vector<KernelSource> sources, Program& program) {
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

  const TemporaryFolder folder;
  for (const EmbeddedFile& file : embedded_files()) {
    write_text(folder.path() / file.path, file.text);
  }
  program.modules.resize(count);
  run_in_parallel(count, [&](size_t module) {
    program.modules[module] =
        compile_module(folder.path() / std::to_string(module), texts[module], program.target);
  });
}

}  // namespace castiron::cpu
