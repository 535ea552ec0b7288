#include "cuda/runtime/plan.h"

#include <algorithm>
#include <utility>

#include "base/switches.h"

namespace castiron::cuda {
namespace {

/// Patching and launching a graph costs about as much as launching this many kernels.
constexpr size_t kFewestLaunchesInGraph = 4;

}  // namespace

CudaPlan::CudaPlan(CUcontext context, const LoadedCode& code, std::vector<Launch> launches)
    : context_(context), code_(&code), launches_(std::move(launches)) {
  for (const Launch& launch : launches_) {
    if (const auto* matmul = std::get_if<Matmul>(&launch)) {
      workspace_bytes_ = std::max(workspace_bytes_, matmul->workspace_bytes());
    }
  }

  const bool use_graphs = enabled("cuda-graphs");
  for (auto first = launches_.begin(); first != launches_.end();) {
    const bool joins = can_join_graph(*first);
    const auto end = std::find_if(first, launches_.end(),
                                  [&](const Launch& launch) { return can_join_graph(launch) != joins; });
    const std::span<Launch> run(first, end);
    segments_.push_back({run, use_graphs && joins && run.size() >= kFewestLaunchesInGraph, std::nullopt});
    first = end;
  }
}

void CudaPlan::run(const Addresses& addresses, Stream stream) {
  const ContextScope scope(context_);
  if (addresses.scratch != recorded_scratch_) {
    if (runs_here_ > runs_before_graphs_) {
      runs_before_graphs_ *= 2;
    }
    runs_here_ = 0;
    for (Segment& segment : segments_) {
      segment.graph.reset();
    }
    recorded_scratch_ = addresses.scratch;
  }

  // A graph cannot be launched into a capturing stream.
  const bool replays = runs_here_ >= runs_before_graphs_ && !code_->is_capturing(stream);
  for (Segment& segment : segments_) {
    if (replays && segment.worth_a_graph) {
      if (!segment.graph) {
        segment.graph.emplace(context_, segment.launches, addresses);
      }
      segment.graph->replay(addresses, static_cast<CUstream>(stream));
    } else {
      for (Launch& launch : segment.launches) {
        launch_directly(launch, addresses, static_cast<CUstream>(stream));
      }
    }
  }
  ++runs_here_;
}

}  // namespace castiron::cuda
