#pragma once

#include <castiron/engine.h>

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/family.h"
#include "runtime/memory.h"
#include "runtime/program.h"

namespace castiron {

/// The Weight or the State buffers. Some may belong to another engine too.
struct Store {
  std::vector<std::shared_ptr<std::byte>> owners;
  std::vector<std::byte*> buffers;
};

/// What an engine's copies and contexts share. `code` refers to `program`, so this is never moved.
/// Only a refit changes it, so `family` guards the weights' values and what is recorded about them.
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
  bool checks_indices = false;
  bool keeps_scratch = true;
  /// The Weight buffers that are kept in the host's memory.
  std::set<int> streamed;
  /// The weights that have had no value yet.
  std::set<size_t> missing;
  std::shared_ptr<Family> family;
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
