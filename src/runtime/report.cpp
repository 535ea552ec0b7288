#include "runtime/report.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/printable.h"
#include "runtime/host_calls.h"
#include "runtime/sizes.h"
#include "runtime/steps.h"
#include "runtime/targets.h"

namespace castiron {
namespace {

using Json = nlohmann::ordered_json;

struct MemoryUse {
  size_t weight_bytes = 0;
  size_t state_bytes = 0;
  size_t code_bytes = 0;
  size_t example_scratch_bytes = 0;
  std::optional<size_t> largest_scratch_bytes;
};

size_t scratch_bytes_at(const Program& program, std::span<const int64_t> sizes) {
  size_t bytes = lay_out_scratch(choose_plan(program.plans, sizes), sizes).bytes;
  for (const Stage& stage : program.stages) {
    bytes = std::max(bytes, lay_out_scratch(choose_plan(stage.plans, sizes), sizes).bytes);
  }
  return bytes;
}

/// Empty if there is no largest size, or its memory cannot be counted in 64 bits.
std::optional<size_t> largest_scratch_bytes(const Program& program) {
  std::vector<int64_t> sizes;
  for (const SizeSymbol& symbol : program.signature.symbols) {
    if (symbol.range.upper == Range::kHighest) {
      return std::nullopt;
    }
    sizes.push_back(symbol.range.upper);
  }
  try {
    return scratch_bytes_at(program, sizes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

MemoryUse memory_use(const Program& program) {
  MemoryUse use{.weight_bytes = lay_out(program.weight_bytes).bytes,
                .state_bytes = lay_out(program.state_bytes).bytes,
                .example_scratch_bytes = scratch_bytes_at(program, example_sizes(program.signature)),
                .largest_scratch_bytes = largest_scratch_bytes(program)};
  for (const std::string& module : program.modules) {
    use.code_bytes += module.size();
  }
  return use;
}

std::string_view device_name(const Target& target) {
  return target.device == Target::Device::Cpu ? "cpu" : "cuda";
}

template <class Item, class Describe>
Json array_of(const std::vector<Item>& items, const Describe& describe) {
  Json array = Json::array();
  for (const Item& item : items) {
    array.push_back(describe(item));
  }
  return array;
}

template <class Spec>
Json tensors_json(const std::vector<Spec>& specs, std::span<const std::string> names) {
  const auto size_json = [&](const Expr& size) {
    return size.constant() ? Json(size.offset()) : Json(to_string(size, names));
  };
  return array_of(specs, [&](const Spec& spec) {
    Json tensor{
        {"name", spec.name}, {"dtype", name_of(spec.dtype)}, {"shape", array_of(spec.shape, size_json)}};
    if constexpr (requires { spec.written; }) {
      tensor["written"] = spec.written;
    }
    if constexpr (requires { spec.integer; }) {
      tensor["integer"] = spec.integer.has_value();
    }
    return tensor;
  });
}

Json symbol_json(const SizeSymbol& symbol) {
  return {{"name", symbol.name},
          {"min", symbol.range.lower == Range::kLowest ? Json() : Json(symbol.range.lower)},
          {"max", symbol.range.upper == Range::kHighest ? Json() : Json(symbol.range.upper)},
          {"example", symbol.example},
          {"from_data", symbol.from_data}};
}

Json memory_json(const MemoryUse& use) {
  return {{"weight_bytes", use.weight_bytes},
          {"state_bytes", use.state_bytes},
          {"code_bytes", use.code_bytes},
          {"example_scratch_bytes", use.example_scratch_bytes},
          {"largest_scratch_bytes", use.largest_scratch_bytes ? Json(*use.largest_scratch_bytes) : Json()}};
}

Json steps_json(const Program& program, const Plan& plan) {
  const std::vector<std::string> names = symbol_names(program.signature);
  return array_of(plan.steps, [&](const Step& step) -> Json {
    const auto* launch = std::get_if<KernelStep>(&step.action);
    return {{"kind", kind_of(program, step)},
            {"label", step.label},
            {"kernel", launch != nullptr ? Json(launch->kernel) : Json()},
            {"condition", to_string(step.condition, names)}};
  });
}

Json host_use_json(const HostUse& use) {
  return {{"name", use.name}, {"label", use.label}, {"reason", use.reason}};
}

Json kernel_json(const Kernel& kernel) {
  return {{"symbol", kernel.symbol},       {"kind", kernel.kind},
          {"threads", kernel.threads},     {"shared_bytes", kernel.shared_bytes},
          {"registers", kernel.registers}, {"spill_bytes", kernel.spill_bytes}};
}

/// Collects lines, which may hold the user's names.
class Lines {
 public:
  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    text_ += printable(fmt::format(format, std::forward<Args>(args)...)) + '\n';
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string readable_size(size_t bytes) {
  constexpr size_t kKiB = 1024;
  const auto amount = static_cast<double>(bytes);
  return bytes < kKiB * kKiB ? fmt::format("{:.1f} KiB", amount / kKiB)
                             : fmt::format("{:.1f} MiB", amount / (kKiB * kKiB));
}

void add_signature(Lines& lines, const Signature& signature) {
  const std::vector<std::string> names = symbol_names(signature);
  for (const InputSpec& input : signature.inputs) {
    if (input.integer) {
      lines.add("input    {}: an integer", input.name);
      continue;
    }
    lines.add("input    {}: {}{}{}", input.name, name_of(input.dtype), to_string(input.shape, names),
              input.written ? ", written" : "");
  }
  for (const TensorSpec& output : signature.outputs) {
    lines.add("output   {}: {}{}", output.name, name_of(output.dtype), to_string(output.shape, names));
  }
  for (const SizeSymbol& symbol : signature.symbols) {
    lines.add("size     {}: {}, {}", symbol.name, describe(symbol.range),
              symbol.from_data ? "found at run time" : fmt::format("exported at {}", symbol.example));
  }
  for (const Guard& guard : signature.guards) {
    lines.add("guard    {}", guard.text);
  }
}

void add_memory(Lines& lines, const Program& program) {
  const MemoryUse use = memory_use(program);
  lines.add("weights  {} tensors: {} fixed, {} written by calls", program.signature.weights.size(),
            readable_size(use.weight_bytes), readable_size(use.state_bytes));
  lines.add("scratch  {} at the exported sizes, {} at the largest", readable_size(use.example_scratch_bytes),
            use.largest_scratch_bytes ? readable_size(*use.largest_scratch_bytes) : "unbounded");
  lines.add("code     {} kernels in {}", program.kernels.size(), readable_size(use.code_bytes));
}

void add_plan(Lines& lines, std::string_view title, const Program& program, const Plan& plan) {
  lines.add("");
  lines.add("{}: {} steps", title, plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    lines.add("{:5}  {:15} {}{}", i, kind_of(program, step), step.label,
              step.condition == 1 ? "" : " (at some sizes)");
  }
}

void add_plans(Lines& lines, const std::string& title, const Program& program,
               const std::vector<Plan>& plans) {
  for (const Plan& plan : plans) {
    const std::string condition = to_string(plan.condition, symbol_names(program.signature));
    add_plan(lines, plan.condition.constant() ? title : fmt::format("{} if {}", title, condition), program,
             plan);
  }
}

/// Leaves out what only moves variables about.
void add_script(Lines& lines, const script::Block& block, const Signature& signature, int depth) {
  const auto add = [&](const std::string& text) { lines.add("{:{}}{}", "", 2 * depth, text); };
  const auto nest = [&](const std::string& heading, const script::Block& inner) {
    add(heading);
    add_script(lines, inner, signature, depth + 1);
  };
  const std::vector<std::string> names = symbol_names(signature);
  const auto describe_action = Overloaded{
      [&](const script::Compute& compute) { add(fmt::format("run stage {}", compute.stage)); },
      [&](const script::ReadSize& read) { add("wait for the device, and read " + names.at(read.symbol)); },
      [&](const script::DrawSeed&) { add("draw a seed"); },
      [&](const script::CallHost& call) { add("call " + call.name); },
      [&](const Guard& guard) { add("check " + guard.text); },
      [&](const script::Branch& branch) {
        nest("if " + to_string(branch.condition, names), branch.if_true);
        nest("else", branch.if_false);
      },
      [&](const script::Loop& loop) {
        nest("loop", loop.test);
        nest("while " + to_string(loop.condition, names), loop.body);
      },
      [](const auto&) {},
  };
  for (const script::Instruction& instruction : block) {
    std::visit(describe_action, instruction.action);
  }
}

void add_gpu_kernels(Lines& lines, const Program& program) {
  lines.add("");
  lines.add("{:10} {:>7} {:>9} {:>7} {:>7}  kernel", "kind", "threads", "registers", "shared", "spilled");
  for (const Kernel& kernel : program.kernels) {
    lines.add("{:10} {:7} {:9} {:7} {:7}  {}", kernel.kind, kernel.threads, kernel.registers,
              kernel.shared_bytes, kernel.spill_bytes, kernel.symbol);
  }
}

}  // namespace

std::string report_json(const Program& program) {
  const Signature& signature = program.signature;
  const std::vector<std::string> names = symbol_names(signature);
  const auto plan_json = [&](const Plan& plan) -> Json {
    return {{"condition", to_string(plan.condition, names)}, {"steps", steps_json(program, plan)}};
  };
  const Json report{
      {"target", {{"device", device_name(program.target)}, {"architecture", program.target.architecture}}},
      {"targets", architectures_of(program)},
      {"symbols", array_of(signature.symbols, symbol_json)},
      {"guards", array_of(signature.guards, [](const Guard& guard) { return guard.text; })},
      {"inputs", tensors_json(signature.inputs, names)},
      {"outputs", tensors_json(signature.outputs, names)},
      {"weights", tensors_json(signature.weights, names)},
      {"memory", memory_json(memory_use(program))},
      {"prepare", steps_json(program, program.prepare)},
      {"host_calls", array_of(host_uses(program), host_use_json)},
      {"stages",
       array_of(program.stages, [&](const Stage& stage) { return array_of(stage.plans, plan_json); })},
      {"plans", array_of(program.plans, plan_json)},
      {"kernels", array_of(program.kernels, kernel_json)},
  };
  return report.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string report_text(const Program& program) {
  Lines lines;
  lines.add("target   {} ({})", device_name(program.target), fmt::join(architectures_of(program), ", "));
  add_signature(lines, program.signature);
  add_memory(lines, program);
  for (const HostUse& use : host_uses(program)) {
    lines.add("host     {} at '{}': {}", use.name, use.label, use.reason);
  }
  if (!program.prepare.steps.empty()) {
    add_plan(lines, "at load", program, program.prepare);
  }
  if (!program.script.empty()) {
    lines.add("");
    lines.add("before the plan:");
    add_script(lines, program.script, program.signature, 1);
  }
  for (size_t i = 0; i < program.stages.size(); ++i) {
    add_plans(lines, fmt::format("stage {}", i), program, program.stages[i].plans);
  }
  add_plans(lines, "plan", program, program.plans);
  if (program.target.device == Target::Device::Cuda) {
    add_gpu_kernels(lines, program);
  }
  return lines.text();
}

}  // namespace castiron
