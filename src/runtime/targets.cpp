#include "runtime/targets.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace castiron {
namespace {

/// Higher is better: any machine code before any PTX, and then the latest. Empty if it cannot run there.
using Fit = std::optional<std::pair<bool, int>>;

Fit fit(std::string_view architecture, std::string_view gpu) {
  const std::optional<GpuArchitecture> code = parse_gpu_architecture(architecture);
  const std::optional<GpuArchitecture> chip = parse_gpu_architecture(gpu);
  if (!code || !chip || code->number > chip->number) {
    return std::nullopt;
  }
  // A cubin also runs on the later chips of its own major version.
  if (!code->is_ptx && code->number / 10 != chip->number / 10) {
    return std::nullopt;
  }
  return std::pair(!code->is_ptx, code->number);
}

/// Into `architectures_of`.
std::optional<size_t> best_target(const Program& program, std::string_view gpu) {
  const std::vector<std::string> architectures = architectures_of(program);
  const auto best =
      std::ranges::max_element(architectures, {}, [&](const std::string& each) { return fit(each, gpu); });
  return fit(*best, gpu) ? std::optional<size_t>(best - architectures.begin()) : std::nullopt;
}

}  // namespace

std::optional<GpuArchitecture> parse_gpu_architecture(std::string_view name) {
  const bool is_ptx = name.starts_with("compute_");
  const std::string_view digits = name.substr(name.find('_') + 1);
  int number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (name != fmt::format("{}_{}", is_ptx ? "compute" : "sm", number)) {
    return std::nullopt;
  }
  return GpuArchitecture{number, is_ptx};
}

void add_target(Program& program, Program other) {
  for (Kernel& kernel : other.kernels) {
    kernel.module += static_cast<int>(program.modules.size());
  }
  std::ranges::move(std::exchange(other.modules, {}), std::back_inserter(program.modules));
  other.signature = {};
  program.other_targets.push_back(std::move(other));
}

std::vector<std::string> architectures_of(const Program& program) {
  std::vector<std::string> architectures{program.target.architecture};
  for (const Program& other : program.other_targets) {
    architectures.push_back(other.target.architecture);
  }
  return architectures;
}

bool runs_on(const Program& program, std::string_view gpu) {
  return best_target(program, gpu).has_value();
}

Program select_target(Program program, std::string_view gpu) {
  const std::optional<size_t> best = best_target(program, gpu);
  if (!best) {
    fail("this engine was compiled for {0}, but the GPU is {1}. Compile the model again with target {1}.",
         fmt::join(architectures_of(program), ", "), gpu);
  }
  if (*best == 0) {
    return program;
  }
  Program chosen = std::move(program.other_targets[*best - 1]);
  chosen.signature = std::exchange(program.signature, {});
  chosen.modules = std::exchange(program.modules, {});
  chosen.other_targets = std::exchange(program.other_targets, {});
  chosen.other_targets[*best - 1] = std::move(program);
  return chosen;
}

}  // namespace castiron
