#include "plan/memory.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/switches.h"

namespace castiron {
namespace {

// A value that needs scratch memory, with those that are then written over it in place.
struct Tenant {
  std::vector<const ir::Node*> nodes;
  Expr bytes;
  int64_t typical_bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;

  bool overlaps(const Tenant& other) const {
    return first_step <= other.last_step && other.first_step <= last_step;
  }
};

// Also gives each update of a value that already has a buffer that same one.
std::vector<Tenant> find_tenants(Schedule& schedule) {
  std::vector<Tenant> tenants;
  std::unordered_map<const ir::Node*, size_t> numbers;
  size_t step = 0;
  const auto note_use = [&](const ir::Value& value) {
    if (schedule.buffers.contains(value.node())) {
      return;
    }
    const auto [number, is_new] = numbers.emplace(value.node(), tenants.size());
    if (is_new) {
      const Expr bytes = element_count(value.shape()) * size_of(value.dtype());
      tenants.push_back({{value.node()}, bytes, evaluate(bytes, schedule.typical_sizes), step});
    }
    tenants[number->second].last_step = step;
  };
  const auto note_update = [&](const ir::Value& base, const ir::Value& updated) {
    if (const std::optional<Buffer> buffer = schedule.buffer_of(base)) {
      schedule.buffers.emplace(updated.node(), *buffer);
    } else {
      const size_t number = numbers.at(base.node());
      numbers.emplace(updated.node(), number);
      tenants[number].nodes.push_back(updated.node());
    }
  };

  for (const Group& group : schedule.groups) {
    std::ranges::for_each(group.reads, note_use);
    if (group.by_product) {
      note_use(group.by_product);
    }
    for (const Group* member : group.members()) {
      if (member->base) {
        note_update(member->base, member->destination);
      }
      std::ranges::for_each(member->destinations(), note_use);
    }
    ++step;
  }
  return tenants;
}

}  // namespace

void assign_scratch(Schedule& schedule) {
  // The largest go first, so that a small value never keeps a large one out of its buffer.
  std::vector<Tenant> tenants = find_tenants(schedule);
  std::ranges::sort(tenants, {},
                    [](const Tenant& tenant) { return std::pair(-tenant.typical_bytes, tenant.first_step); });

  const bool reuse = enabled("reuse-buffers");
  std::vector<std::vector<const Tenant*>> buffers;
  for (const Tenant& tenant : tenants) {
    const auto has_room = [&](const std::vector<const Tenant*>& others) {
      return reuse &&
             std::ranges::none_of(others, [&](const Tenant* other) { return tenant.overlaps(*other); });
    };
    const auto index = static_cast<int>(std::ranges::find_if(buffers, has_room) - buffers.begin());
    if (index == std::ssize(buffers)) {
      buffers.emplace_back();
      schedule.scratch_bytes.push_back(tenant.bytes);
    }
    buffers[index].push_back(&tenant);
    schedule.scratch_bytes[index] = max(schedule.scratch_bytes[index], tenant.bytes);
    for (const ir::Node* node : tenant.nodes) {
      schedule.buffers.emplace(node, Buffer{Space::Scratch, index});
    }
  }
}

}  // namespace castiron
