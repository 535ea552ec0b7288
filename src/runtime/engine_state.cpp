#include "runtime/engine_state.h"

#include "runtime/index_checks.h"
#include "runtime/sizes.h"

namespace castiron {
namespace {

std::unique_ptr<BoundPlan> bind_plan(const EngineState& engine, const Plan& plan,
                                     std::span<const int64_t> sizes) {
  // Preparing waits for the device anyway, and a bad weight must only be refused.
  if (engine.checks_indices || &plan == &engine.program.prepare) {
    return bind_with_index_checks(*engine.code, engine.program, plan, sizes);
  }
  return engine.code->bind(plan, sizes);
}

}  // namespace

ReadyPlan::ReadyPlan(const EngineState& engine, const Plan& plan, std::span<const int64_t> sizes)
    : engine_(&engine),
      scratch_layout_(lay_out_scratch(plan, sizes)),
      bound_(bind_plan(engine, plan, sizes)) {}

void ReadyPlan::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs, Arena& scratch,
                    Stream stream) {
  std::byte* memory =
      scratch.reserve(engine_->allocator, scratch_layout_.bytes + bound_->workspace_bytes(), stream);
  const Addresses addresses{.inputs = inputs,
                            .outputs = outputs,
                            .weights = engine_->weights.buffers,
                            .state = engine_->state.buffers,
                            .scratch = memory,
                            .scratch_offsets = scratch_layout_.offsets,
                            .workspace = memory + scratch_layout_.bytes};
  bound_->run(addresses, stream);
}

}  // namespace castiron
