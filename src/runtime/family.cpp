#include "runtime/family.h"

#include "base/error.h"

namespace castiron {
namespace {

thread_local int uses_on_this_thread = 0;

}  // namespace

Family::Use::Use(Family& family) {
  // A refit may be waiting for this thread's outer use, so an inner one must not wait for the refit.
  if (uses_on_this_thread == 0) {
    const std::scoped_lock pass(family.gate_);
  }
  lock_ = std::shared_lock(family.weights_);
  ++uses_on_this_thread;
}

Family::Use::~Use() {
  --uses_on_this_thread;
}

std::unique_lock<std::shared_mutex> Family::exclude_uses() {
  if (uses_on_this_thread != 0) {
    fail("an engine cannot be refitted from inside a host call.");
  }
  const std::scoped_lock closed(gate_);
  return std::unique_lock(weights_);
}

void Family::add(const std::shared_ptr<EngineState>& engine) {
  const std::scoped_lock lock(members_mutex_);
  std::erase_if(members_, [](const std::weak_ptr<EngineState>& member) { return member.expired(); });
  members_.push_back(engine);
}

std::vector<std::shared_ptr<EngineState>> Family::members() {
  const std::scoped_lock lock(members_mutex_);
  std::vector<std::shared_ptr<EngineState>> alive;
  for (const std::weak_ptr<EngineState>& member : members_) {
    if (std::shared_ptr<EngineState> engine = member.lock()) {
      alive.push_back(std::move(engine));
    }
  }
  return alive;
}

}  // namespace castiron
