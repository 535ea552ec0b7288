#include "runtime/weight_budget.h"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "base/error.h"
#include "runtime/memory.h"
#include "runtime/steps.h"

namespace castiron {
namespace {

/// A host call is promised tensors on the device.
std::set<int> lent_to_the_script(const Program& program) {
  std::set<int> lent;
  script::for_each_instruction(program.script, [&](const script::Instruction& instruction) {
    const auto* loan = std::get_if<script::Borrow>(&instruction.action);
    if (loan != nullptr && loan->buffer.space == Space::Weight) {
      lent.insert(loan->buffer.index);
    }
  });
  return lent;
}

/// Goes from streaming all that can be streamed to streaming nothing that a call reads. The largest weights
/// become resident first, since they are what makes the slots large.
void for_each_residency(const Program& program,
                        const std::function<void(const Residency&, size_t bytes)>& visit) {
  const auto bytes_of = [&](int buffer) { return align_buffer(program.weight_bytes[buffer]); };
  std::set<std::vector<int>> uses;
  std::set<int> used;
  for (const Plan* plan : plans_of_calls(program)) {
    for (const Step& step : plan->steps) {
      const std::vector<int>& weights = *uses.insert(weights_used_by(step)).first;
      used.insert(weights.begin(), weights.end());
    }
  }

  Residency residency;
  size_t resident_bytes = 0;
  const std::set<int> lent = lent_to_the_script(program);
  for (int buffer = 0; buffer < std::ssize(program.weight_bytes); ++buffer) {
    if (lent.contains(buffer) || bytes_of(buffer) == 0) {
      resident_bytes += bytes_of(buffer);
      used.erase(buffer);
    } else {
      residency.streamed.insert(buffer);
    }
  }
  const auto offer = [&] {
    residency.slot_bytes = 0;
    for (const std::vector<int>& use : uses) {
      size_t bytes = 0;
      for (const int buffer : use) {
        bytes += residency.streamed.contains(buffer) ? bytes_of(buffer) : 0;
      }
      residency.slot_bytes = std::max(residency.slot_bytes, bytes);
    }
    visit(residency, resident_bytes + (2 * residency.slot_bytes));
  };

  std::multimap<size_t, int, std::greater<>> largest_first;
  for (const int buffer : used) {
    largest_first.emplace(bytes_of(buffer), buffer);
  }
  offer();
  for (const auto& [bytes, buffer] : largest_first) {
    residency.streamed.erase(buffer);
    resident_bytes += bytes;
    offer();
  }
}

}  // namespace

Residency choose_residency(const Program& program, size_t budget) {
  if (budget >= lay_out(program.weight_bytes).bytes) {
    return {};
  }
  std::optional<Residency> best;
  for_each_residency(program, [&](const Residency& residency, size_t bytes) {
    if (bytes <= budget) {
      best = residency;
    }
  });
  if (!best) {
    fail("the weight budget is {} bytes, but this engine needs at least {}.", budget,
         smallest_weight_budget(program));
  }
  return *best;
}

size_t smallest_weight_budget(const Program& program) {
  size_t smallest = SIZE_MAX;
  for_each_residency(program, [&](const Residency&, size_t bytes) { smallest = std::min(smallest, bytes); });
  return smallest;
}

}  // namespace castiron
