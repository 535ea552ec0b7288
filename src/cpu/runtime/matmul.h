#pragma once

#include <cstddef>
#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <unordered_map>

#include "runtime/backend.h"
#include "runtime/matmul_problem.h"

namespace castiron::cpu {

/// One oneDNN primitive, with its arguments.
class Product {
 public:
  /// If it `accumulates`, the product is added to what `out` holds.
  Product(const MatmulProblem& problem, bool accumulates, const dnnl::stream& stream);

  size_t workspace_bytes() const { return workspace_bytes_; }
  /// Reads the operands from position `first` along k on.
  void run(const Addresses& addresses, int64_t first);

 private:
  MatmulProblem problem_;
  dnnl::stream stream_;
  dnnl::matmul primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  /// One if the primitive takes the whole batch, and otherwise the batch's size.
  int64_t calls_ = 1;
  size_t workspace_bytes_ = 0;
};

/// A MatmulStep at given sizes, through oneDNN. It is made for the present number of OpenMP threads.
///
/// oneDNN adds up float32 products in chains so long that they lose over twice the digits that PyTorch's do.
/// So a long sum is taken in blocks.
class Matmul {
 public:
  Matmul(const MatmulProblem& problem, const LoadedCode& code, const dnnl::stream& stream);

  size_t workspace_bytes() const;
  void run(const Addresses& addresses);

 private:
  MatmulProblem problem_;
  const LoadedCode* code_;
  int64_t head_length_ = 0;
  std::optional<Product> head_;   ///< The first block, with the bias. It takes what whole blocks leave over.
  std::optional<Product> block_;  ///< Each later one.
};

}  // namespace castiron::cpu
