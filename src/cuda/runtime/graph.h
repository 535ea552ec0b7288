#pragma once

#include <cstddef>
#include <span>
#include <variant>
#include <vector>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/kernel_launch.h"
#include "cuda/runtime/matmul.h"

namespace castiron::cuda {

using Launch = std::variant<KernelLaunch, Matmul>;

void launch_directly(Launch& launch, const Addresses& addresses, CUstream stream);

/// A library's kernels have parameters that we cannot patch, so they must not see the caller's addresses.
bool can_join_graph(const Launch& launch);

/// Launches recorded as a CUDA graph. It follows inputs and outputs as they move, but not scratch memory.
class Graph {
 public:
  /// Runs nothing. `launches` must outlive the graph, and `context` must be current here and in `replay`.
  Graph(CUcontext context, std::span<Launch> launches, const Addresses& addresses);

  void replay(const Addresses& addresses, CUstream stream);

 private:
  /// A node that takes some of the caller's buffers, and their addresses in the executable graph.
  struct PatchedNode {
    CUgraphNode node;
    KernelLaunch* launch;
    std::vector<std::byte*> addresses;
  };

  void record(std::span<Launch> launches, const Addresses& addresses, CUstream stream);

  /// Kept because the executable's nodes are named by this one's.
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
  std::vector<PatchedNode> patched_nodes_;
};

}  // namespace castiron::cuda
