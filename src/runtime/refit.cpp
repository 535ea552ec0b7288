// A refit must change everything or nothing. So values are checked and memory is taken before any write. Only
// the prepare plan can then fail, on a bad index say: what it reads goes first, with the old values kept.
#include "runtime/refit.h"

#include <algorithm>
#include <set>
#include <vector>

#include "runtime/device.h"
#include "runtime/steps.h"
#include "runtime/stores.h"
#include "runtime/weight_writer.h"
#include "runtime/weights.h"

namespace castiron {
namespace {

/// What happens to one engine of the family.
class Change {
 public:
  Change(EngineState& engine, WeightValues values)
      : engine_(&engine), values_(std::move(values)), writer_(engine) {
    for (const auto& [index, value] : values_) {
      writer_.reserve(index, value);
    }
  }

  void keep_old_inputs_of_prepare() {
    std::set<Buffer> inputs;
    for (const Step& step : engine_->program.prepare.steps) {
      const std::vector<Buffer> buffers = buffers_used_by(step);
      inputs.insert(buffers.begin(), buffers.end());
    }
    for (const auto& [index, value] : values_) {
      if (inputs.contains(engine_->program.placements[index].buffer)) {
        const Tensor old = dense_on(kHost, read_weight(*engine_, index, kLoadStream));
        writer_.reserve(index, old);
        old_values_.emplace(index, old);
      }
    }
  }

  void write_inputs_of_prepare() {
    for (const auto& [index, old] : old_values_) {
      writer_.write(index, values_.at(index));
    }
  }

  void prepare() {
    if (std::ranges::all_of(engine_->missing, [this](size_t index) { return values_.contains(index); })) {
      writer_.prepare();
    }
  }

  void write_the_rest() {
    for (const auto& [index, value] : values_) {
      if (!old_values_.contains(index)) {
        writer_.write(index, value);
      }
      writer_.remember_initial_state(index);
      engine_->missing.erase(index);
    }
  }

  void restore_inputs_of_prepare() {
    for (const auto& [index, old] : old_values_) {
      writer_.write(index, old);
    }
  }

  void prepare_as_before() {
    if (engine_->missing.empty()) {
      writer_.prepare();
    }
  }

 private:
  EngineState* engine_;
  WeightValues values_;
  WeightValues old_values_;
  WeightWriter writer_;
};

}  // namespace

void refit_family(const EngineState& engine, const NamedTensors& weights, bool strict) {
  const WeightValues values = resolve_weights(engine.program.signature, weights, strict);
  NamedTensors for_others = under_all_names(engine.program.signature, values);
  std::erase_if(for_others, [](const auto& entry) { return !is_lasting_name(entry.first); });

  // Declared before the lock, since a member that dies here may free a host function that needs Python's.
  std::vector<std::shared_ptr<EngineState>> members;
  const std::unique_lock lock = engine.family->exclude_uses();
  members = engine.family->members();

  std::vector<Change> changes;
  changes.reserve(members.size());
  for (const std::shared_ptr<EngineState>& member : members) {
    const Signature& signature = member->program.signature;
    changes.emplace_back(*member,
                         member.get() == &engine ? values : resolve_weights(signature, for_others, false));
  }
  synchronize(engine.device);

  // Members share memory, so each phase ends in all of them before the next begins.
  const auto in_each = [&](void (Change::*phase)()) { std::ranges::for_each(changes, phase); };
  in_each(&Change::keep_old_inputs_of_prepare);
  try {
    in_each(&Change::write_inputs_of_prepare);
    in_each(&Change::prepare);
  } catch (...) {
    in_each(&Change::restore_inputs_of_prepare);
    in_each(&Change::prepare_as_before);
    throw;
  }
  in_each(&Change::write_the_rest);
}

}  // namespace castiron
