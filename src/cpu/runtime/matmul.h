#pragma once

#include <cstddef>
#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "runtime/backend.h"
#include "runtime/matmul_problem.h"

namespace castiron::cpu {

/// A MatmulStep at given sizes, through oneDNN. It is made for the present number of OpenMP threads.
class Matmul {
 public:
  Matmul(const MatmulProblem& problem, const LoadedCode& code, const dnnl::stream& stream);

  size_t workspace_bytes() const { return workspace_bytes_; }
  void run(const Addresses& addresses);

 private:
  MatmulProblem problem_;
  const LoadedCode* code_;
  dnnl::stream stream_;
  dnnl::matmul primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  /// One if the primitive takes the whole batch, and otherwise the batch's size.
  int64_t calls_ = 1;
  size_t workspace_bytes_ = 0;
};

}  // namespace castiron::cpu
