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

/// A map from lists of sizes that forgets the least recently used entry when it is full.
template <class Value>
class RecentEntries {
 public:
  using Key = std::vector<int64_t>;

  Value* find(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) {
      return nullptr;
    }
    found->second.last_use = ++uses_;
    return &found->second.value;
  }

  Value& put(const Key& key, Value value) {
    if (entries_.size() >= kMostEntries && !entries_.contains(key)) {
      entries_.erase(
          std::ranges::min_element(entries_, {}, [](const auto& pair) { return pair.second.last_use; }));
    }
    return entries_.insert_or_assign(key, Entry{std::move(value), ++uses_}).first->second.value;
  }

 private:
  /// Bounds the memory of CUDA graphs and library primitives.
  static constexpr size_t kMostEntries = 256;

  struct Entry {
    Value value;
    uint64_t last_use = 0;
  };

  std::map<Key, Entry> entries_;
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
