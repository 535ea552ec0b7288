#pragma once

#include <castiron/engine.h>

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/backend.h"
#include "runtime/memory.h"
#include "runtime/program.h"

namespace castiron {

/// The Weight or the State buffers. Some may belong to another engine too.
struct Store {
  std::vector<std::shared_ptr<std::byte>> owners;
  std::vector<std::byte*> buffers;
};

/// What an engine's copies and contexts share. `code` refers to `program`, so this is never moved.
struct EngineState {
  Program program;
  DLDevice device{};
  Allocator allocator;
  std::unique_ptr<LoadedCode> code;
  Store weights;
  Store state;
  /// By weight: the host's copy of a State buffer as it was loaded. There is none if that was all zeros.
  std::map<size_t, Tensor> initial_state;
  std::map<std::string, HostFunction, std::less<>> host_functions;
  std::function<Tensor(Stream)> draw_seed;
};

/// A plan bound to sizes, with its scratch memory laid out.
class ReadyPlan {
 public:
  ReadyPlan(const EngineState& engine, const Plan& plan, std::span<const int64_t> sizes);

  bool is_stale() const { return bound_->is_stale(); }
  /// `inputs` and `outputs` are dense and aligned.
  void run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs, Arena& scratch,
           Stream stream);

 private:
  const EngineState* engine_;
  BufferLayout scratch_layout_;
  std::unique_ptr<BoundPlan> bound_;
};

}  // namespace castiron
