#pragma once

#include <span>
#include <vector>

#include "cpu/runtime/matmul.h"

namespace castiron::cpu {

/// A MatmulStep with groups, as a Matmul for each. Their sizes are only known when it runs, so it relies on
/// oneDNN's own cache of primitives.
class GroupedMatmul {
 public:
  GroupedMatmul(const MatmulStep& step, std::span<const int64_t> sizes, const LoadedCode& code,
                dnnl::stream stream);

  void run(const Addresses& addresses);

 private:
  /// The product of one group, which covers positions [start, end) of the cut axis.
  MatmulProblem part(int64_t group, int64_t start, int64_t end) const;
  void multiply(const MatmulProblem& problem, Addresses addresses);

  MatmulProblem whole_;
  Buffer ends_;
  int64_t groups_;
  bool cuts_depth_;
  const LoadedCode* code_;
  dnnl::stream stream_;
  std::vector<std::byte> workspace_;
};

}  // namespace castiron::cpu
