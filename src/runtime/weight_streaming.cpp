#include "runtime/weight_streaming.h"

#include <map>
#include <utility>
#include <vector>

#include "runtime/device.h"
#include "runtime/sizes.h"
#include "runtime/split_plan.h"
#include "runtime/steps.h"

namespace castiron {
namespace {

/// The streamed weights of one part.
struct Slot {
  std::map<int, size_t> offsets;  ///< By Weight buffer.
  size_t bytes = 0;
};

Slot with_weights_of(const Step& step, Slot slot, const EngineState& engine) {
  for (const int buffer : weights_used_by(step)) {
    if (engine.streamed.contains(buffer) && slot.offsets.emplace(buffer, slot.bytes).second) {
      slot.bytes += align_buffer(engine.program.weight_bytes[buffer]);
    }
  }
  return slot;
}

class StreamingPlan final : public SplitPlan {
 public:
  StreamingPlan(const LoadedCode& code, const EngineState& engine, size_t slot_bytes,
                std::span<const Step> steps, std::span<const int64_t> sizes)
      : engine_(engine), slot_bytes_(slot_bytes), copies_(make_copy_queue(engine.device)) {
    while (!steps.empty()) {
      Slot& slot = slots_.emplace_back();
      size_t count = 0;
      for (; count < steps.size(); ++count) {
        if (is_empty(steps[count], sizes)) {
          continue;
        }
        Slot larger = with_weights_of(steps[count], slot, engine);
        if (larger.bytes > slot_bytes) {
          break;
        }
        slot = std::move(larger);
      }
      add_part(code, steps.first(count), sizes);
      steps = steps.subspan(count);
    }
  }

  size_t workspace_bytes() const override { return (2 * slot_bytes_) + SplitPlan::workspace_bytes(); }

  void run(const Addresses& addresses, Stream stream) override {
    weights_.assign(addresses.weights.begin(), addresses.weights.end());
    Addresses of_parts = addresses;
    of_parts.weights = weights_;
    of_parts.workspace += 2 * slot_bytes_;

    fill_slot(0, addresses, stream);
    for (size_t i = 0; i < slots_.size(); ++i) {
      copies_->hold_up(stream);
      fill_slot(i + 1, addresses, stream);
      for (const auto& [buffer, offset] : slots_[i].offsets) {
        weights_[buffer] = slot_memory(i, addresses) + offset;
      }
      part(i).run(of_parts, stream);
    }
  }

 private:
  std::byte* slot_memory(size_t part, const Addresses& addresses) const {
    return addresses.workspace + (part % 2 * slot_bytes_);
  }

  void fill_slot(size_t part, const Addresses& addresses, Stream stream) {
    if (part >= slots_.size()) {
      return;
    }
    copies_->wait_for(stream);  // The part before last is still reading this memory.
    for (const auto& [buffer, offset] : slots_[part].offsets) {
      // A kernel prefetches the next one's weight, so neighbouring parts often need the same.
      const bool is_on_device = part > 0 && slots_[part - 1].offsets.contains(buffer);
      const std::byte* from = is_on_device
                                  ? slot_memory(part - 1, addresses) + slots_[part - 1].offsets.at(buffer)
                                  : addresses.weights[buffer];
      copies_->copy(slot_memory(part, addresses) + offset, from, engine_.program.weight_bytes[buffer]);
    }
  }

  const EngineState& engine_;
  size_t slot_bytes_;
  std::unique_ptr<CopyQueue> copies_;
  std::vector<Slot> slots_;
  std::vector<std::byte*> weights_;
};

class StreamingCode final : public WrappedCode {
 public:
  StreamingCode(std::unique_ptr<LoadedCode> code, const EngineState& engine, size_t slot_bytes)
      : WrappedCode(std::move(code)), engine_(engine), slot_bytes_(slot_bytes) {}

  std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const override {
    if (&plan == &engine_.program.prepare) {
      return inner().bind(plan, sizes);
    }
    return std::make_unique<StreamingPlan>(inner(), engine_, slot_bytes_, plan.steps, sizes);
  }

 private:
  const EngineState& engine_;
  size_t slot_bytes_;
};

}  // namespace

std::unique_ptr<LoadedCode> with_weight_streaming(std::unique_ptr<LoadedCode> code, const EngineState& engine,
                                                  size_t slot_bytes) {
  return std::make_unique<StreamingCode>(std::move(code), engine, slot_bytes);
}

}  // namespace castiron
