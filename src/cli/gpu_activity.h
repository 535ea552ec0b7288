// When kernels ran, from CUPTI. Unlike events between the launches, it leaves graphs and overlap as they are.
#pragma once

#include <string>
#include <vector>

namespace castiron::cli {

struct GpuKernelRun {
  std::string name;
  // In microseconds.
  double start = 0;
  double end = 0;
};

/// Collects every kernel of the process while it lives. There can be one at a time.
class GpuActivity {
 public:
  GpuActivity();
  GpuActivity(const GpuActivity&) = delete;
  GpuActivity& operator=(const GpuActivity&) = delete;
  ~GpuActivity();

  /// Those that have finished since the last call, in the order of their ends.
  std::vector<GpuKernelRun> take_runs();
};

}  // namespace castiron::cli
