#include "compiler/compile.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <unordered_map>

#include "base/error.h"
#include "base/switches.h"
#include "compiler/size_classes.h"
#include "compiler/stages.h"
#include "compiler/step_cost.h"
#include "cpu/compiler/cpu_generator.h"
#include "cuda/compiler/cuda_generator.h"
#include "import/import.h"
#include "passes/passes.h"
#include "passes/split_sorts.h"
#include "runtime/cpu_architecture.h"
#include "runtime/targets.h"

namespace castiron {
namespace {

class PhaseTimer {
 public:
  void finished(std::string_view phase) {
    const auto now = std::chrono::steady_clock::now();
    if (debugging("time")) {
      fmt::print(stderr, "castiron: {} took {:.3f} s\n", phase,
                 std::chrono::duration<double>(now - start_).count());
    }
    start_ = now;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

std::string label_of(const Group& group) {
  constexpr size_t kMostNames = 6;
  std::vector<std::string> names;
  for (const std::string& origin : std::views::reverse(group.origins)) {
    if (!origin.empty() && std::ranges::find(names, origin) == names.end()) {
      names.push_back(origin);
    }
  }
  if (names.size() > kMostNames) {
    names.erase(names.begin() + kMostNames - 2, names.end() - 1);
    names.insert(names.end() - 1, "...");
  }
  std::string label;
  for (const std::string& name : names) {
    label += (label.empty() ? "" : ", ") + name;
  }
  return label.empty() ? group.value->origin : label;
}

std::vector<Buffer> buffers_of(const std::vector<ir::Value>& values, const Schedule& scheduled) {
  std::vector<Buffer> buffers;
  for (const ir::Value& value : values) {
    const std::optional<Buffer> buffer = value ? scheduled.buffer_of(value) : std::nullopt;
    if (buffer && std::ranges::count(buffers, *buffer) == 0) {
      buffers.push_back(*buffer);
    }
  }
  return buffers;
}

std::vector<ir::Value> results_of(const Group& group) {
  std::vector<ir::Value> results{group.by_product};
  for (const Group* member : group.members()) {
    results.push_back(member->destination);
  }
  return results;
}

// Turns graphs into plans, and collects each distinct kernel once.
class Planner {
 public:
  Planner(const Generator& generator, const Progress& progress)
      : generator_(generator), progress_(progress) {}

  Plan plan(ir::Graph graph, const SizeClass& sizes) {
    if (enabled("split-reductions")) {
      graph = split_reductions(graph, sizes.typical_sizes);
    }
    if (enabled("split-matmuls")) {
      graph = split_matmuls(graph, generator_.capabilities, sizes.typical_sizes);
    }
    if (generator_.capabilities.scatters_in_parallel && enabled("split-sorts")) {
      graph = split_sorts(graph, sizes.typical_sizes);
    }
    if (enabled("finish-in-epilogues")) {
      graph = finish_in_epilogues(graph);
    }
    if (debugging("graph")) {
      fmt::print(stderr, "{}\n", ir::to_string(graph));
    }
    Schedule scheduled = schedule(graph, sizes.typical_sizes);
    scheduled.sample_sizes = sizes.sample_sizes;
    Plan plan{sizes.condition, {}, scheduled.scratch_bytes};
    for (const Group& group : scheduled.groups) {
      progress_("planning", 0, 0);
      Step step{.label = label_of(group),
                .action = {},
                .bytes = bytes_moved(group),
                .operations = operations_done(group),
                .reads = buffers_of(group.reads, scheduled),
                .writes = buffers_of(results_of(group), scheduled)};
      const auto* matmul = group.anchor ? group.anchor.as<ir::Matmul>() : nullptr;
      const auto* grouped = group.anchor ? group.anchor.as<ir::GroupedMatmul>() : nullptr;
      if ((matmul != nullptr && !matmul->fused) || (grouped != nullptr && !grouped->fused)) {
        step.action = library_step(group.anchor, scheduled);
        plan.steps.push_back(std::move(step));
      } else {
        add_kernel_steps(plan, std::move(step), generator_.generate(group, scheduled));
      }
    }
    return plan;
  }

  std::vector<Plan> plan_all_sizes(const ir::Graph& graph, const std::vector<SizeSymbol>& symbols) {
    std::vector<Plan> plans;
    for (const SizeClass& sizes : size_classes(graph, symbols)) {
      plans.push_back(plan(graph, sizes));
    }
    return plans;
  }

  std::vector<KernelSource> take_sources() { return std::move(sources_); }

 private:
  MatmulStep library_step(const ir::Value& matmul, const Schedule& scheduled) const {
    MatmulStep step{scheduled.view_of(matmul.input(0)), scheduled.view_of(matmul.input(1)), std::nullopt,
                    scheduled.view_of(matmul), generator_.capabilities.allows_tf32(matmul)};
    if (const auto* grouped = matmul.as<ir::GroupedMatmul>()) {
      step.groups = {scheduled.view_of(matmul.input(2)), grouped->axis == ir::GroupedMatmul::Axis::Depth};
    } else if (matmul->inputs.size() > 2) {
      step.bias = scheduled.view_of(matmul.input(2));
    }
    return step;
  }

  void add_kernel_steps(Plan& plan, Step step, GeneratedStep generated) {
    for (GeneratedStep& alternative : generated.alternatives) {
      add_kernel_steps(plan, step, std::move(alternative));
    }
    step.condition = generated.condition;
    step.action = kernel_step(std::move(generated));
    plan.steps.push_back(std::move(step));
  }

  KernelStep kernel_step(GeneratedStep generated) {
    const auto [entry, is_new] = numbers_.emplace(generated.source.text, static_cast<int>(sources_.size()));
    generated.step.kernel = entry->second;
    if (is_new) {
      Kernel& kernel = generated.source.kernel;
      kernel.symbol = fmt::format("castiron_{}_{}", kernel.kind, entry->second);
      if (debugging("source")) {
        fmt::print(stderr, "{}\n", generated.source.named_text());
      }
      sources_.push_back(std::move(generated.source));
    }
    return generated.step;
  }

  const Generator& generator_;
  const Progress& progress_;
  std::vector<KernelSource> sources_;
  std::unordered_map<std::string, int> numbers_;
};

Generator generator_for(const std::string& target, const CompileOptions& options) {
  if (target == "cpu" || target == "aarch64" || cpu_runs(target)) {
    return cpu::make_generator(target == "cpu" ? cpu_architecture() : target);
  }
  return cuda::make_generator(target, options.portable, options.allow_tf32);
}

std::vector<Generator> generators_for(const CompileOptions& options) {
  std::vector<Generator> generators;
  for (const auto part : std::views::split(options.target, ',')) {
    generators.push_back(generator_for(std::string(part.begin(), part.end()), options));
  }
  const auto is_cpu = [](const Generator& each) { return each.target.device == Target::Device::Cpu; };
  if (generators.empty() || (generators.size() > 1 && std::ranges::any_of(generators, is_cpu))) {
    fail("the target is '{}', but an engine is for one processor, or for one or more GPUs.", options.target);
  }
  return generators;
}

Program compile_for(const Generator& generator, std::string_view graph_json, const CompileOptions& options) {
  PhaseTimer timer;
  options.build.progress("importing", 0, 0);
  ImportedProgram imported = import_program(graph_json, options.import);
  timer.finished("import");
  options.build.progress("optimising", 0, 0);
  HoistedProgram optimized = optimize(std::move(imported.graph), imported.signature, generator.capabilities);
  timer.finished("passes");

  Program program;
  program.target = generator.target;
  program.signature = std::move(imported.signature);
  program.weight_bytes = std::move(optimized.weight_bytes);
  program.state_bytes = std::move(optimized.state_bytes);
  program.placements = std::move(optimized.placements);

  Planner planner(generator, options.build.progress);
  program.prepare = planner.plan(optimized.prepare, {});
  StagedProgram staged = cut_into_stages(optimized.main, program.signature.outputs.size(), imported.script);
  program.script = std::move(staged.script);
  for (const StageGraph& stage : staged.stages) {
    program.stages.push_back({planner.plan_all_sizes(stage.graph, program.signature.symbols), stage.outputs});
  }
  program.plans = planner.plan_all_sizes(staged.last, program.signature.symbols);
  timer.finished("planning");
  generator.build(planner.take_sources(), program, options.build);
  timer.finished("building kernels");
  return program;
}

}  // namespace

Program compile(std::string_view graph_json, const CompileOptions& options) {
  const std::vector<Generator> generators = generators_for(options);
  Program program = compile_for(generators.front(), graph_json, options);
  for (const Generator& generator : std::views::drop(generators, 1)) {
    add_target(program, compile_for(generator, graph_json, options));
  }
  return program;
}

}  // namespace castiron
