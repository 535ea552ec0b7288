#include "runtime/program_check.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "runtime/sizes.h"
#include "runtime/steps.h"

namespace castiron {
namespace {

void check_index(int index, size_t count, std::string_view what) {
  if (static_cast<size_t>(index) >= count) {
    fail("it refers to {} {}, but has only {}", what, index, count);
  }
}

void check_weights(const std::vector<WeightSpec>& weights) {
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!is_static(weights[i].shape)) {
      fail("weight '{}' has no fixed shape", weights[i].name);
    }
    check_tensor_limits(evaluate_each(weights[i].shape, {}), size_of(weights[i].dtype));
    if (const std::optional<int> first = weights[i].tied_to) {
      check_index(*first, i, "earlier weight");
    }
  }
}

void check_plan(const Plan& plan, const Program& target) {
  for (const Step& step : plan.steps) {
    if (const auto* launch = std::get_if<KernelStep>(&step.action)) {
      check_index(launch->kernel, target.kernels.size(), "kernel");
    }
    for (const int buffer : weights_used_by(step)) {
      check_index(buffer, target.weight_bytes.size(), "weight buffer");
    }
  }
}

void check_target(const Program& target, const Program& program) {
  if (target.placements.size() != program.signature.weights.size()) {
    fail("it does not place each of its weights");
  }
  for (const Kernel& kernel : target.kernels) {
    check_index(kernel.module, program.modules.size(), "code module");
  }
  check_plan(target.prepare, target);
  for (const Plan* plan : plans_of_calls(target)) {
    check_plan(*plan, target);
  }
  script::for_each_instruction(target.script, [&](const script::Instruction& instruction) {
    if (const auto* read = std::get_if<script::ReadSize>(&instruction.action)) {
      check_index(read->symbol, program.signature.symbols.size(), "size");
    } else if (const auto* compute = std::get_if<script::Compute>(&instruction.action)) {
      check_index(compute->stage, target.stages.size(), "stage");
    }
  });
}

}  // namespace

void check_program(const Program& program) {
  check_weights(program.signature.weights);
  check_target(program, program);
  for (const Program& other : program.other_targets) {
    check_target(other, program);
  }
}

}  // namespace castiron
