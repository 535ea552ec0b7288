#pragma once

#include <cublasLt.h>

#include <cstddef>

#include "cuda/runtime/driver.h"
#include "runtime/backend.h"
#include "runtime/matmul_problem.h"

namespace castiron::cuda {

Owned<cublasLtHandle_t> open_cublas(CUcontext context);

/// A MatmulStep at given sizes, through cuBLASLt. The GPU's context must be current when it is made and used.
class Matmul {
 public:
  Matmul(const MatmulProblem& problem, bool allow_tf32, cublasLtHandle_t library, const LoadedCode& code);

  size_t workspace_bytes() const { return workspace_bytes_; }
  bool touches_callers_buffers() const;
  void launch(const Addresses& addresses, CUstream stream);

 private:
  /// False if cuBLASLt has none.
  bool choose_algorithm(bool allow_tf32, bool bias_in_epilogue);

  MatmulProblem problem_;
  cublasLtHandle_t library_;
  const LoadedCode* code_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_layout_;
  Owned<cublasLtMatrixLayout_t> b_layout_;
  Owned<cublasLtMatrixLayout_t> out_layout_;
  cublasLtMatmulAlgo_t algorithm_{};
  size_t workspace_bytes_ = 0;
  /// Otherwise a bias is copied to `out` first, and the product added to it.
  bool bias_in_epilogue_ = false;
};

}  // namespace castiron::cuda
