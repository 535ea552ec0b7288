#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

namespace castiron {

struct EngineState;

/// An engine and those that share its weights. A refit changes them all, and excludes all their other uses.
class Family {
 public:
  /// Holds off refits while it lives. One thread may hold several, as when a host function calls an engine.
  class Use {
   public:
    explicit Use(Family& family);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    std::shared_lock<std::shared_mutex> lock_;
  };

  /// Waits for the present uses to end, and holds off new ones.
  std::unique_lock<std::shared_mutex> exclude_uses();

  void add(const std::shared_ptr<EngineState>& engine);
  std::vector<std::shared_ptr<EngineState>> members();

 private:
  std::shared_mutex weights_;
  /// Closed by a waiting refit, which a stream of overlapping calls would otherwise starve.
  std::mutex gate_;
  std::mutex members_mutex_;
  std::vector<std::weak_ptr<EngineState>> members_;
};

}  // namespace castiron
