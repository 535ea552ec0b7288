#include <castiron/engine.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/trace.h"
#include "runtime/atomic_file.h"
#include "runtime/device.h"
#include "runtime/engine.h"

namespace castiron::cli {
namespace {

constexpr int kWarmUpCalls = 3;

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void write_trace(std::span<const TimedStep> steps, const Program& program, const BenchArguments& bench,
                 AtomicFile& file) {
  const Roofline roofline = roofline_for(program.target, {bench.gigabytes_per_second, bench.teraflops});
  file.write(trace_json(steps, program, roofline));
  file.commit();
  fmt::print("\n{}", trace_table(steps, program, roofline));
}

}  // namespace

void bench_command(const CallArguments& arguments, const BenchArguments& bench) {
  const int calls = bench.calls;
  std::optional<AtomicFile> trace;
  if (!bench.trace.empty()) {
    trace.emplace(bench.trace);
  }
  Timeline timeline;
  const Engine engine =
      load_engine(arguments, trace ? std::bind_front(&Timeline::watch, &timeline) : CodeWrapper());
  const DLDevice device = engine.device();
  const Program& program = program_of(engine);
  const std::vector<Tensor> inputs =
      arguments.inputs.empty() ? seeded_inputs(engine) : read_inputs(engine, arguments.inputs);
  const std::vector<DLTensor> views(inputs.begin(), inputs.end());

  // Outputs are allocated again only if their size changes, or cudaMalloc would be most of what is timed.
  std::vector<std::optional<Tensor>> outputs(program.signature.outputs.size());
  const OutputProvider reuse_output = [&](int index, std::span<const int64_t> shape) {
    std::optional<Tensor>& output = outputs[index];
    if (!output || !std::ranges::equal(output->shape(), shape)) {
      output = empty_tensor(device, program.signature.outputs[index].dtype, shape);
    }
    return output->data();
  };
  Context context = engine.context();
  const auto call_and_wait = [&](int count) {
    for (int i = 0; i < count; ++i) {
      context.run_into(views, reuse_output);
    }
    synchronize(device);
  };

  call_and_wait(kWarmUpCalls);
  std::vector<double> times(calls);
  std::ranges::generate(times, [&] { return milliseconds_of([&] { call_and_wait(1); }); });
  std::ranges::sort(times);

  fmt::print("{} ({}), {} calls\n", describe(device), program.target.architecture, calls);
  for (size_t i = 0; i < inputs.size(); ++i) {
    fmt::print("input {}: {} {}\n", program.signature.inputs[i].name, describe(inputs[i].dtype()),
               describe(inputs[i].shape()));
  }
  fmt::print("median {:.4f} ms (fastest {:.4f}, slowest {:.4f})\n", times[times.size() / 2], times.front(),
             times.back());
  if (device.device_type != kDLCPU) {
    fmt::print("back to back {:.4f} ms\n", milliseconds_of([&] { call_and_wait(calls); }) / calls);
  }
  if (trace) {
    write_trace(timeline.record(engine, [&] { call_and_wait(1); }), program, bench, *trace);
  }
}

}  // namespace castiron::cli
