#include "cli/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace castiron::cli {
namespace {

// What one step, or all the steps of one kernel, took and did.
struct Account {
  std::string name;
  std::string label;
  int steps = 0;
  double time = 0;
  double floor = 0;
  double bytes = 0;
  double operations = 0;

  double gigabytes_per_second() const { return time > 0 ? bytes / time / 1e3 : 0; }
  double teraflops() const { return time > 0 ? operations / time / 1e6 : 0; }
};

// A kernel may start early and wait for the one before it, so its own time begins when that has ended.
Account account_of(std::span<const TimedStep> steps, size_t index, const Program& program,
                   const Roofline& roofline) {
  const TimedStep& timed = steps[index];
  const auto* kernel = std::get_if<KernelStep>(&timed.step->action);
  const double start = index == 0 ? timed.start : std::clamp(steps[index - 1].end, timed.start, timed.end);
  const auto bytes = static_cast<double>(timed.bytes);
  const auto operations = static_cast<double>(timed.operations);
  const double memory_floor =
      roofline.gigabytes_per_second > 0 ? bytes / roofline.gigabytes_per_second / 1e3 : 0;
  const double arithmetic_floor = roofline.teraflops > 0 ? operations / roofline.teraflops / 1e6 : 0;
  return {.name = kernel != nullptr ? program.kernels[kernel->kernel].symbol : "library_matmul",
          .label = timed.step->label,
          .steps = 1,
          .time = timed.end - start,
          .floor = std::max(memory_floor, arithmetic_floor),
          .bytes = bytes,
          .operations = operations};
}

}  // namespace

Roofline roofline_for(const Target& target, Roofline given) {
  // Measured on an H100 80GB HBM3: reads, and dense matmuls in a half type.
  const Roofline known = target.architecture == "sm_90" ? Roofline{3170, 800} : Roofline{};
  return {given.gigabytes_per_second > 0 ? given.gigabytes_per_second : known.gigabytes_per_second,
          given.teraflops > 0 ? given.teraflops : known.teraflops};
}

std::string trace_json(std::span<const TimedStep> steps, const Program& program, const Roofline& roofline) {
  nlohmann::json events = nlohmann::json::array();
  for (size_t index = 0; index < steps.size(); ++index) {
    const Account account = account_of(steps, index, program, roofline);
    const double start = steps[index].end - account.time;
    nlohmann::json details{{"nodes", account.label},
                           {"started_early_us", start - steps[index].start},
                           {"bytes", steps[index].bytes},
                           {"operations", steps[index].operations},
                           {"gigabytes_per_second", account.gigabytes_per_second()},
                           {"teraflops", account.teraflops()}};
    if (account.floor > 0) {
      details["floor_us"] = account.floor;
      details["times_the_floor"] = account.time / account.floor;
    }
    events.push_back({{"name", account.name},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", start},
                      {"dur", account.time},
                      {"args", details}});
  }
  return nlohmann::json{{"traceEvents", events}, {"displayTimeUnit", "ns"}}.dump(1);
}

std::string trace_table(std::span<const TimedStep> steps, const Program& program, const Roofline& roofline) {
  std::vector<Account> kernels;
  for (size_t index = 0; index < steps.size(); ++index) {
    const Account step = account_of(steps, index, program, roofline);
    const auto kernel = std::ranges::find(kernels, step.name, &Account::name);
    if (kernel == kernels.end()) {
      kernels.push_back(step);
      continue;
    }
    kernel->steps += 1;
    kernel->time += step.time;
    kernel->floor += step.floor;
    kernel->bytes += step.bytes;
    kernel->operations += step.operations;
  }
  std::ranges::sort(kernels, {}, [](const Account& kernel) { return kernel.floor - kernel.time; });

  std::string table = fmt::format("{:<24}{:>6}{:>11}{:>11}{:>9}{:>9}  {}\n", "kernel", "steps", "total us",
                                  "floor us", "GB/s", "TFLOP/s", "first step");
  for (const Account& kernel : kernels) {
    const std::string floor = kernel.floor > 0 ? fmt::format("{:.1f}", kernel.floor) : "-";
    table += fmt::format("{:<24}{:>6}{:>11.1f}{:>11}{:>9.1f}{:>9.2f}  {}\n", kernel.name, kernel.steps,
                         kernel.time, floor, kernel.gigabytes_per_second(), kernel.teraflops(), kernel.label);
  }
  return table;
}

}  // namespace castiron::cli
