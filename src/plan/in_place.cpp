#include "plan/in_place.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace castiron {
namespace {

using ir::Value;

Group copying(const Value& value) {
  Group group;
  group.value = group.destination = copy_of(value);
  group.position = flatten(coordinates_of(value.shape()), value.shape());
  group.reads = {value};
  return group;
}

// Whether `reader` is the last to need `value`, and can write over it as it goes.
bool may_overwrite(const Group& reader, const Value& value, const LastReaders& last_readers) {
  const auto last = last_readers.find(value.node());
  if (last == last_readers.end() || last->second < &reader) {
    return true;
  }
  if (!reader.results.empty()) {
    return last->second == &reader && value == reader.base;  // A routine that continues it.
  }
  return last->second == &reader && reader.is_elementwise() && !has(reader.reads_elsewhere, value);
}

// Backwards, so that where a chain of scatters ends decides where it starts.
void choose_bases(Schedule& schedule) {
  const LastReaders last_readers = last_readers_in(schedule.groups);
  std::vector<Group> groups;
  for (const Group& group : std::views::reverse(schedule.groups)) {
    groups.push_back(group);
    if (!group.base) {
      continue;
    }
    const std::optional<Buffer> home = schedule.buffer_of(group.destination);
    const std::optional<Buffer> base_home = schedule.buffer_of(group.base);
    Value base = group.base;
    if ((base_home && base_home != home) || !may_overwrite(group, base, last_readers)) {
      Group copy = copying(base);
      base = groups.back().base = copy.destination;
      groups.back().reads.push_back(base);
      groups.push_back(std::move(copy));
    }
    if (home) {
      schedule.buffers.emplace(base.node(), *home);
    }
  }
  schedule.groups.assign(groups.rbegin(), groups.rend());
}

// Moves to scratch memory what would be written over contents that are still needed.
void defer_early_writes(Schedule& schedule, std::span<const ir::Write> writes) {
  const LastReaders last_readers = last_readers_in(schedule.groups);
  std::multimap<Buffer, Value> sources;
  std::map<Buffer, std::vector<std::pair<const Group*, Value>>> writers;
  for (const Group& group : schedule.groups) {
    for (const Value& read : group.reads) {
      if (const auto* source = read.as<ir::Source>()) {
        sources.emplace(source->buffer, read);
      }
    }
    for (const Value& destination : group.destinations()) {
      if (const std::optional<Buffer> buffer = schedule.buffer_of(destination)) {
        writers[*buffer].emplace_back(&group, destination);
      }
    }
  }

  std::vector<Group> copies;
  for (const ir::Write& write : writes) {
    const auto& chain = writers.at(write.target);
    const auto [first, last] = sources.equal_range(write.target);
    const auto is_spent = [&](const auto& source) {
      return may_overwrite(*chain.front().first, source.second, last_readers);
    };
    if (!std::all_of(first, last, is_spent)) {
      for (const auto& [writer, destination] : chain) {
        schedule.buffers.erase(destination.node());
      }
      copies.push_back(copying(write.value));
      schedule.buffers.emplace(copies.back().destination.node(), write.target);
    }
  }
  schedule.groups.insert(schedule.groups.end(), copies.begin(), copies.end());
}

}  // namespace

void place_updates(Schedule& schedule, std::span<const ir::Write> writes) {
  choose_bases(schedule);
  defer_early_writes(schedule, writes);
}

}  // namespace castiron
