#include "cuda/runtime/graph.h"

#include <algorithm>

#include "base/error.h"

namespace castiron::cuda {
namespace {

/// The node of the kernel that was last launched into a capturing stream.
CUgraphNode newest_node(CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspect a graph");
  CASTIRON_ASSERT(count == 1);
  return nodes[0];
}

std::vector<std::byte*> addresses_of(std::span<const Buffer> buffers, const Addresses& addresses) {
  std::vector<std::byte*> found;
  for (const Buffer buffer : buffers) {
    found.push_back(addresses.of(buffer));
  }
  return found;
}

}  // namespace

void launch_directly(Launch& launch, const Addresses& addresses, CUstream stream) {
  std::visit([&](auto& step) { step.launch(addresses, stream); }, launch);
}

bool can_join_graph(const Launch& launch) {
  const auto* matmul = std::get_if<Matmul>(&launch);
  return matmul == nullptr || !matmul->touches_callers_buffers();
}

Graph::Graph(CUcontext context, std::span<Launch> launches, const Addresses& addresses) {
  const ResourceScope scope(context);
  // A stream of our own, since the caller's may be the legacy default stream, which cannot be captured.
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
  const Owned<CUstream> owned_stream = own(context, stream, driver().cuStreamDestroy);

  // Relaxed, so that the process's other threads may go on allocating memory.
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "start recording a graph");
  const auto end_capture = [&] {
    CUgraph graph = nullptr;
    const CUresult result = driver().cuStreamEndCapture(stream, &graph);
    if (graph != nullptr) {
      graph_ = own(context, graph, driver().cuGraphDestroy);
    }
    return result;
  };
  try {
    record(launches, addresses, stream);
  } catch (...) {
    end_capture();
    throw;
  }
  check(end_capture(), "record a graph");

  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), "instantiate a graph");
  executable_ = own(context, executable, driver().cuGraphExecDestroy);
}

void Graph::record(std::span<Launch> launches, const Addresses& addresses, CUstream stream) {
  for (Launch& launch : launches) {
    launch_directly(launch, addresses, stream);
    auto* kernel = std::get_if<KernelLaunch>(&launch);
    if (kernel != nullptr && !kernel->callers_buffers().empty()) {
      patched_nodes_.push_back(
          {newest_node(stream), kernel, addresses_of(kernel->callers_buffers(), addresses)});
    }
  }
}

void Graph::replay(const Addresses& addresses, CUstream stream) {
  const auto address_now = [&](Buffer buffer) { return addresses.of(buffer); };
  for (PatchedNode& patched : patched_nodes_) {
    const std::span<const Buffer> buffers = patched.launch->callers_buffers();
    if (std::ranges::equal(buffers, patched.addresses, {}, address_now)) {
      continue;
    }
    // This changes later launches only, not those still queued.
    const CUDA_KERNEL_NODE_PARAMS parameters = patched.launch->node_parameters(addresses);
    check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), patched.node, &parameters),
          "update a graph");
    patched.addresses = addresses_of(buffers, addresses);
  }
  check(driver().cuGraphLaunch(executable_.get(), stream), "launch a graph");
}

}  // namespace castiron::cuda
