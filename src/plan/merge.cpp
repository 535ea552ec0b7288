#include "plan/merge.h"

#include <algorithm>

#include "base/switches.h"

namespace castiron {
namespace {

// A larger kernel outlasts its own launch many times over.
constexpr int64_t kMostSiblingElements = int64_t{1} << 21;
constexpr size_t kMostSiblings = 15;

template <class T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

// Whether a group fills the whole of a buffer that holds nothing else.
bool fills_fresh_buffer(const Group& group, const Schedule& schedule) {
  const std::optional<Buffer> buffer = schedule.buffer_of(group.destination);
  return !group.anchor && group.value == group.destination && (!buffer || buffer->space == Space::Output);
}

bool can_be_by_product(const Group& earlier, const Group& group, const Schedule& schedule) {
  // A transpose before a norm was given its own kernel on purpose.
  const bool stays_apart = group.rows && earlier.value.as<ir::Reindex>() != nullptr;
  return !stays_apart && !earlier.rows && !earlier.by_product && fills_fresh_buffer(earlier, schedule) &&
         fills_fresh_buffer(group, schedule) && has(group.reads, earlier.value) &&
         !has(group.reads_elsewhere, earlier.value) &&
         element_count(earlier.value.shape()) == element_count(group.value.shape()) &&
         (!group.rows || element_count(std::span(group.value.shape()).subspan(group.rows->rank)) != 1);
}

void take_by_product(Group& group, const Group& earlier) {
  group.by_product = earlier.value;
  append(group.reads, earlier.reads);
  append(group.origins, earlier.origins);
}

bool is_small_loop(const Group& group, const Schedule& schedule) {
  return group.is_elementwise() && group.results.empty() && !group.by_product &&
         evaluate(element_count(group.value.shape()), schedule.typical_sizes) <= kMostSiblingElements;
}

bool can_be_sibling(const Group& first, const Group& group, const Schedule& schedule) {
  const std::optional<Buffer> buffer = schedule.buffer_of(group.destination);
  const auto is_overwritten = [&](const ir::Value& read) {
    return read == group.base || (buffer && schedule.buffer_of(read) == buffer);
  };
  const auto is_needed = [&](const Group* member) { return has(group.reads, member->destination); };
  return is_small_loop(first, schedule) && is_small_loop(group, schedule) &&
         first.siblings.size() < kMostSiblings && std::ranges::none_of(first.members(), is_needed) &&
         std::ranges::none_of(first.reads, is_overwritten);
}

void take_sibling(Group& first, const Group& group) {
  first.siblings.push_back(group);
  append(first.reads, group.reads);
  first.origins.insert(first.origins.begin(), group.origins.begin(), group.origins.end());
}

}  // namespace

void merge_groups(Schedule& schedule) {
  if (!enabled("merge-steps")) {
    return;
  }
  std::vector<Group> groups;
  for (Group& group : schedule.groups) {
    if (!groups.empty() && can_be_by_product(groups.back(), group, schedule)) {
      take_by_product(group, groups.back());
      groups.pop_back();
    }
    groups.push_back(std::move(group));
  }

  schedule.groups.clear();
  for (Group& group : groups) {
    if (!schedule.groups.empty() && can_be_sibling(schedule.groups.back(), group, schedule)) {
      take_sibling(schedule.groups.back(), group);
    } else {
      schedule.groups.push_back(std::move(group));
    }
  }
}

}  // namespace castiron
