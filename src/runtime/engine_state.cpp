#include "runtime/engine_state.h"

#include "runtime/sizes.h"

namespace castiron {

ReadyPlan::ReadyPlan(const EngineState& engine, const Plan& plan, std::span<const int64_t> sizes)
    : engine_(&engine),
      scratch_layout_(lay_out_scratch(plan, sizes)),
      bound_(engine.code->bind(plan, sizes)) {}

void ReadyPlan::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs, Arena& scratch,
                    Stream stream) {
  std::byte* memory =
      scratch.reserve(engine_->allocator, scratch_layout_.bytes + bound_->workspace_bytes(), stream);
  bound_->run({.inputs = inputs,
               .outputs = outputs,
               .weights = engine_->weights.buffers,
               .state = engine_->state.buffers,
               .scratch = memory,
               .scratch_offsets = scratch_layout_.offsets,
               .workspace = memory + scratch_layout_.bytes},
              stream);
}

}  // namespace castiron
