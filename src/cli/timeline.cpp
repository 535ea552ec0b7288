#include "cli/timeline.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <optional>

#include "base/error.h"
#include "cli/gpu_activity.h"
#include "runtime/engine.h"
#include "runtime/sizes.h"

namespace castiron::cli {
namespace {

double microseconds_now() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

// On the CPU each step is bound alone, and timed here. On a GPU the plan runs whole, as it always does.
class WatchedPlan final : public BoundPlan {
 public:
  WatchedPlan(const LoadedCode& code, const Plan& plan, std::span<const int64_t> sizes, bool steps_alone,
              std::vector<TimedStep>* const& recording)
      : recording_(recording) {
    if (!steps_alone) {
      parts_.push_back({code.bind(plan, sizes), {}});
    }
    for (const Step& step : plan.steps) {
      if (is_empty(step, sizes)) {
        continue;
      }
      if (steps_alone) {
        lone_steps_.push_back({plan.condition, {step}, plan.scratch_bytes});
        parts_.push_back({code.bind(lone_steps_.back(), sizes), {}});
      }
      parts_.back().steps.push_back({&step, evaluate(step.bytes, sizes), evaluate(step.operations, sizes)});
    }
  }

  size_t workspace_bytes() const override {
    size_t most = 0;
    for (const Part& part : parts_) {
      most = std::max(most, part.plan->workspace_bytes());
    }
    return most;
  }

  bool is_stale() const override {
    return std::ranges::any_of(parts_, [](const Part& part) { return part.plan->is_stale(); });
  }

  void run(const Addresses& addresses, Stream stream) override {
    for (const Part& part : parts_) {
      const double start = microseconds_now();
      part.plan->run(addresses, stream);
      if (recording_ != nullptr) {
        const double end = microseconds_now();
        for (const TimedStep& step : part.steps) {
          recording_->push_back({step.step, step.bytes, step.operations, start, end});
        }
      }
    }
  }

 private:
  struct Part {
    std::unique_ptr<BoundPlan> plan;
    std::vector<TimedStep> steps;
  };

  std::vector<TimedStep>* const& recording_;
  std::deque<Plan> lone_steps_;
  std::vector<Part> parts_;
};

class WatchedCode final : public LoadedCode {
 public:
  WatchedCode(std::unique_ptr<LoadedCode> code, bool steps_alone, std::vector<TimedStep>* const& recording)
      : code_(std::move(code)), steps_alone_(steps_alone), recording_(recording) {}

  std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const override {
    return std::make_unique<WatchedPlan>(*code_, plan, sizes, steps_alone_, recording_);
  }
  void copy(const StridedCopy& copy, Stream stream) const override { code_->copy(copy, stream); }
  void fill_with_zeros(std::byte* memory, size_t bytes, Stream stream) const override {
    code_->fill_with_zeros(memory, bytes, stream);
  }
  void transfer(void* to, const void* from, size_t bytes, Stream stream) const override {
    code_->transfer(to, from, bytes, stream);
  }
  bool is_capturing(Stream stream) const override { return code_->is_capturing(stream); }

 private:
  std::unique_ptr<LoadedCode> code_;
  bool steps_alone_;
  std::vector<TimedStep>* const& recording_;
};

// A library's step may launch several kernels. Neighbouring steps can be told apart if each launched one, and
// otherwise share the time by their arithmetic.
void share_out(std::span<TimedStep> steps, std::span<const GpuKernelRun> runs) {
  if (runs.empty()) {
    fail("CUPTI did not report the kernels of '{}'.", steps.front().step->label);
  }
  double operations = 0;
  for (const TimedStep& step : steps) {
    operations += static_cast<double>(step.operations);
  }
  const double pace = (runs.back().end - runs.front().start) / std::max(operations, 1.0);
  const bool is_one_each = runs.size() == steps.size();
  double time = runs.front().start;
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].start = is_one_each ? runs[i].start : time;
    steps[i].end = is_one_each ? runs[i].end : time + (pace * static_cast<double>(steps[i].operations));
    time = steps[i].end;
  }
}

// Our own kernels are found by name.
void take_times(std::span<TimedStep> steps, std::span<const GpuKernelRun> runs, const Program& program) {
  const auto is_ours = [&](const GpuKernelRun& run) {
    return std::ranges::find(program.kernels, run.name, &Kernel::symbol) != program.kernels.end();
  };
  const auto kernel_of = [](const TimedStep& step) { return std::get_if<KernelStep>(&step.step->action); };

  auto run = runs.begin();
  for (auto step = steps.begin(); step != steps.end();) {
    if (const KernelStep* kernel = kernel_of(*step)) {
      run = std::ranges::find(run, runs.end(), program.kernels[kernel->kernel].symbol, &GpuKernelRun::name);
      if (run == runs.end()) {
        fail("CUPTI did not report the kernel of '{}'.", step->step->label);
      }
      step->start = run->start;
      step->end = run->end;
      ++step;
      ++run;
      continue;
    }

    const std::span<TimedStep> library_steps(step, std::find_if(step, steps.end(), kernel_of));
    run = std::find_if_not(run, runs.end(), is_ours);
    const std::span<const GpuKernelRun> library_runs(run, std::find_if(run, runs.end(), is_ours));
    share_out(library_steps, library_runs);
    step += std::ssize(library_steps);
    run += std::ssize(library_runs);
  }
}

}  // namespace

std::unique_ptr<LoadedCode> Timeline::watch(std::unique_ptr<LoadedCode> code, const Target& target) {
  return std::make_unique<WatchedCode>(std::move(code), target.device == Target::Device::Cpu, recording_);
}

std::vector<TimedStep> Timeline::record(const Engine& engine, const std::function<void()>& call_and_wait) {
  std::optional<GpuActivity> activity;
  if (engine.device().device_type != kDLCPU) {
    activity.emplace();
    call_and_wait();  // The first call that CUPTI sees pays for setting it up.
    activity->take_runs();
  }

  std::vector<TimedStep> steps;
  recording_ = &steps;
  call_and_wait();
  recording_ = nullptr;
  if (activity) {
    take_times(steps, activity->take_runs(), program_of(engine));
  }

  const double origin = steps.empty() ? 0 : steps.front().start;
  for (TimedStep& step : steps) {
    step.start -= origin;
    step.end -= origin;
  }
  return steps;
}

}  // namespace castiron::cli
