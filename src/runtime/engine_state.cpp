#include "runtime/engine_state.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/sizes.h"
#include "runtime/steps.h"

namespace castiron {
namespace {

std::string steps_that_check_indices(const Plan& plan) {
  std::string labels;
  for (const Step& step : plan.steps) {
    if (std::ranges::count(buffers_used_by(step), kFaultFlag) != 0) {
      labels += (labels.empty() ? "" : "; or ") + step.label;
    }
  }
  return labels;
}

}  // namespace

ReadyPlan::ReadyPlan(const EngineState& engine, const Plan& plan, std::span<const int64_t> sizes)
    : engine_(&engine),
      scratch_layout_(lay_out_scratch(plan, sizes)),
      bound_(engine.code->bind(plan, sizes)) {
  // Preparing waits for the device anyway, and a bad weight must only be refused.
  if (engine.checks_indices || &plan == &engine.program.prepare) {
    checking_steps_ = steps_that_check_indices(plan);
  }
}

void ReadyPlan::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs, Arena& scratch,
                    Stream stream) {
  const size_t flag_bytes = checking_steps_.empty() ? 0 : kBufferAlignment;
  const size_t workspace_offset = scratch_layout_.bytes + flag_bytes;
  std::byte* memory =
      scratch.reserve(engine_->allocator, workspace_offset + bound_->workspace_bytes(), stream);
  const Addresses addresses{.inputs = inputs,
                            .outputs = outputs,
                            .weights = engine_->weights.buffers,
                            .state = engine_->state.buffers,
                            .scratch = memory,
                            .scratch_offsets = scratch_layout_.offsets,
                            .workspace = memory + workspace_offset};
  if (checking_steps_.empty()) {
    bound_->run(addresses, stream);
  } else {
    run_checked(addresses, stream);
  }
}

void ReadyPlan::run_checked(Addresses addresses, Stream stream) {
  const LoadedCode& code = *engine_->code;
  if (code.is_capturing(stream)) {
    fail("check_indices makes this call wait for the device, so a CUDA graph cannot capture it.");
  }
  int fault = 0;
  addresses.fault_flag = addresses.scratch + scratch_layout_.bytes;
  code.fill_with_zeros(addresses.fault_flag, sizeof(fault), stream);
  bound_->run(addresses, stream);
  code.transfer(&fault, addresses.fault_flag, sizeof(fault), stream);
  if (fault != 0) {
    fail("index out of range in {:.400}. Check the indices that this call passes to it.", checking_steps_);
  }
}

}  // namespace castiron
