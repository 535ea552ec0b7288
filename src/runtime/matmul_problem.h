// A MatmulStep in the terms that BLAS libraries use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "runtime/backend.h"
#include "runtime/program.h"

namespace castiron {

/// A batch of matrices. The rows of `a` run along m, those of `b` along n, and the columns of both along k.
struct MatmulOperand {
  Buffer buffer;
  DType dtype = DType::Float32;
  int64_t byte_offset = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  bool row_major = true;
  /// Elements from one row to the next, or from one column to the next if not `row_major`.
  int64_t leading = 0;
  int64_t batch_stride = 0;

  std::byte* address(const Addresses& addresses) const { return addresses.of(buffer) + byte_offset; }
};

struct MatmulProblem {
  int64_t batch = 1;
  MatmulOperand a;
  MatmulOperand b;
  /// One row.
  std::optional<MatmulOperand> bias;
  MatmulOperand out;

  /// With k = 0 the result is the bias or zero, which libraries do not reliably write.
  bool sums_nothing() const { return a.columns == 0; }
};

/// A batch that shares `b` becomes one taller product where the rows of `a` allow it.
MatmulProblem bind_matmul(const MatmulStep& step, std::span<const int64_t> sizes);

/// Sets every row of `out` to the bias, or to zero if there is none.
void fill_with_bias(const MatmulProblem& problem, const LoadedCode& code, const Addresses& addresses,
                    Stream stream);

}  // namespace castiron
