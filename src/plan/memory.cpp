#include "plan/memory.h"

#include <algorithm>
#include <utility>

#include "base/switches.h"

namespace castiron {
namespace {

// The smallest free buffer that is large enough or, failing that, the one that has to grow least.
std::vector<int>::iterator best_fit(std::vector<int>& free, const Expr& bytes, const Schedule& schedule) {
  const int64_t wanted = evaluate(bytes, schedule.typical_sizes);
  return std::ranges::min_element(free, {}, [&](int index) {
    const int64_t spare = evaluate(schedule.scratch_bytes[index], schedule.typical_sizes) - wanted;
    return std::pair(spare < 0, std::abs(spare));
  });
}

void give_buffer(const ir::Value& value, std::vector<int>& free, Schedule& schedule) {
  if (schedule.buffers.contains(value.node())) {
    return;
  }
  const Expr bytes = element_count(value.shape()) * size_of(value.dtype());
  if (free.empty()) {
    free.push_back(static_cast<int>(schedule.scratch_bytes.size()));
    schedule.scratch_bytes.push_back(bytes);
  }
  const auto chosen = best_fit(free, bytes, schedule);
  schedule.scratch_bytes[*chosen] = max(schedule.scratch_bytes[*chosen], bytes);
  schedule.buffers.emplace(value.node(), Buffer{Space::Scratch, *chosen});
  free.erase(chosen);
}

}  // namespace

void assign_scratch(Schedule& schedule) {
  LastReaders last_readers = last_readers_in(schedule.groups);
  const bool reuse = enabled("reuse-buffers");
  std::vector<int> free;
  for (const Group& group : schedule.groups) {
    if (group.by_product) {
      give_buffer(group.by_product, free, schedule);
    }
    for (const Group* member : group.members()) {
      if (member->base) {
        schedule.buffers.emplace(member->destination.node(), schedule.buffers.at(member->base.node()));
        last_readers.at(member->base.node()) = nullptr;  // Its buffer lives on.
      }
      for (const ir::Value& destination : member->destinations()) {
        give_buffer(destination, free, schedule);
      }
    }

    for (const ir::Value& result : group.results) {
      const Buffer buffer = schedule.buffers.at(result.node());
      if (reuse && buffer.space == Space::Scratch && !last_readers.contains(result.node())) {
        free.push_back(buffer.index);
      }
    }

    for (const ir::Value& read : group.reads) {
      const Buffer buffer = schedule.buffers.at(read.node());
      const Group*& last_reader = last_readers.at(read.node());
      if (reuse && buffer.space == Space::Scratch && last_reader == &group) {
        free.push_back(buffer.index);
        last_reader = nullptr;  // A group may list a value twice.
      }
    }
  }
}

}  // namespace castiron
