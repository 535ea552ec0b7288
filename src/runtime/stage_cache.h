// What a context keeps for the sizes that it has seen.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/engine_state.h"

namespace castiron {

/// A map from lists of sizes, which forgets the least recently used entries. Those that have been used again
/// are counted apart. So sizes that come only once neither push out the common ones, nor pay for destroying
/// their graphs.
template <class Value>
class RecentEntries {
 public:
  using Key = std::vector<int64_t>;

  Value* find(const Key& key) {
    auto found = reused_.find(key);
    if (found == reused_.end()) {
      auto node = used_once_.extract(key);
      if (node.empty()) {
        return nullptr;
      }
      make_room(reused_);
      found = reused_.insert(std::move(node)).position;
    }
    found->second.last_use = ++uses_;
    return &found->second.value;
  }

  Value& put(const Key& key, Value value) {
    reused_.erase(key);
    make_room(used_once_);
    return used_once_.insert_or_assign(key, Entry{std::move(value), ++uses_}).first->second.value;
  }

 private:
  /// Of each kind. This bounds the memory of CUDA graphs and library primitives.
  static constexpr size_t kMostEntries = 256;

  struct Entry {
    Value value;
    uint64_t last_use = 0;
  };
  using Entries = std::map<Key, Entry>;

  static void make_room(Entries& entries) {
    if (entries.size() >= kMostEntries) {
      entries.erase(
          std::ranges::min_element(entries, {}, [](const auto& pair) { return pair.second.last_use; }));
    }
  }

  Entries used_once_;
  Entries reused_;
  uint64_t uses_ = 0;
};

struct BoundStage {
  std::vector<std::vector<int64_t>> output_shapes;
  ReadyPlan plan;
};

/// A stage's plans, bound once for each value of the symbols that they use.
class StageCache {
 public:
  StageCache(const EngineState& engine, const std::vector<Plan>& plans, std::vector<Shape> output_shapes);

  /// Valid until the next call.
  BoundStage& at(std::span<const int64_t> sizes);

 private:
  const EngineState* engine_;
  std::span<const Plan> plans_;
  std::vector<Shape> output_shapes_;
  std::vector<int> symbols_;
  std::vector<int64_t> key_;
  RecentEntries<BoundStage> bound_;
};

}  // namespace castiron
