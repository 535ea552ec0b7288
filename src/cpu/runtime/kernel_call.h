#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/backend.h"

namespace castiron::cpu {

/// A KernelStep at given sizes.
class KernelCall {
 public:
  KernelCall(CpuKernel* function, const KernelStep& step, std::string_view label,
             std::span<const int64_t> sizes);

  /// Throws, naming the step, if the kernel reports a fault.
  void run(const Addresses& addresses);

 private:
  KernelStatus run_on_threads() const;

  CpuKernel* function_;
  std::string_view label_;
  std::vector<Buffer> buffers_;
  std::vector<void*> pointers_;
  std::vector<int64_t> sizes_;
  int64_t work_items_;
  /// The most threads that have enough to do.
  int64_t useful_threads_;
};

}  // namespace castiron::cpu
