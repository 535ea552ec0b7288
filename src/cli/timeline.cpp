#include "cli/timeline.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/error.h"
#include "cli/gpu_activity.h"
#include "runtime/engine.h"
#include "runtime/sizes.h"
#include "runtime/split_plan.h"

namespace castiron::cli {
namespace {

double microseconds_now() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

// On the CPU each step is bound alone, and timed here. On a GPU the plan runs whole, as it always does.
class WatchedPlan final : public SplitPlan {
 public:
  WatchedPlan(const LoadedCode& code, const Plan& plan, std::span<const int64_t> sizes, bool steps_alone,
              std::vector<TimedStep>* const& recording)
      : recording_(recording) {
    const size_t length = steps_alone ? 1 : plan.steps.size();
    for (size_t first = 0; first < plan.steps.size(); first += length) {
      const std::span<const Step> steps(&plan.steps[first], length);
      add_part(code, steps, sizes);
      steps_of_parts_.emplace_back();
      for (const Step& step : steps) {
        if (!is_empty(step, sizes)) {
          steps_of_parts_.back().push_back(
              {&step, evaluate(step.bytes, sizes), evaluate(step.operations, sizes)});
        }
      }
    }
  }

  void run(const Addresses& addresses, Stream stream) override {
    for (size_t i = 0; i < steps_of_parts_.size(); ++i) {
      const double start = microseconds_now();
      part(i).run(addresses, stream);
      if (recording_ != nullptr) {
        const double end = microseconds_now();
        for (const TimedStep& step : steps_of_parts_[i]) {
          recording_->push_back({step.step, step.bytes, step.operations, start, end});
        }
      }
    }
  }

 private:
  std::vector<TimedStep>* const& recording_;
  std::vector<std::vector<TimedStep>> steps_of_parts_;
};

class WatchedCode final : public WrappedCode {
 public:
  WatchedCode(std::unique_ptr<LoadedCode> code, const Program& program,
              std::vector<TimedStep>* const& recording)
      : WrappedCode(std::move(code)), program_(program), recording_(recording) {}

  std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const override {
    if (&plan == &program_.prepare) {
      return inner().bind(plan, sizes);
    }
    const bool steps_alone = program_.target.device == Target::Device::Cpu;
    return std::make_unique<WatchedPlan>(inner(), plan, sizes, steps_alone, recording_);
  }

 private:
  const Program& program_;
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

std::unique_ptr<LoadedCode> Timeline::watch(std::unique_ptr<LoadedCode> code, const Program& program) {
  return std::make_unique<WatchedCode>(std::move(code), program, recording_);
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
