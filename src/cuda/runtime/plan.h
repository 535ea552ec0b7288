#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "cuda/runtime/graph.h"
#include "runtime/backend.h"

namespace castiron::cuda {

/// Launches its steps one by one the first time, so that a shape seen once costs no graph, and replays them
/// as graphs from then on.
class CudaPlan final : public BoundPlan {
 public:
  CudaPlan(CUcontext context, const LoadedCode& code, std::vector<Launch> launches);

  size_t workspace_bytes() const override { return workspace_bytes_; }
  void run(const Addresses& addresses, Stream stream) override;

 private:
  /// Consecutive launches, which are either one graph or all direct.
  struct Segment {
    std::span<Launch> launches;
    bool worth_a_graph = false;
    std::optional<Graph> graph;
  };

  CUcontext context_;
  const LoadedCode* code_;
  std::vector<Launch> launches_;
  std::vector<Segment> segments_;
  size_t workspace_bytes_ = 0;
  /// The scratch memory that the graphs refer to.
  std::byte* recorded_scratch_ = nullptr;
  uint64_t runs_here_ = 0;  ///< Since that memory last moved.
  /// Doubles whenever graphs are lost to a move, so that scratch memory that keeps moving costs few of them.
  uint64_t runs_before_graphs_ = 1;
};

}  // namespace castiron::cuda
