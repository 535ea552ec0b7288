#include "runtime/matmul_problem.h"

#include <array>

#include "base/error.h"
#include "runtime/sizes.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

/// `view` is [batch, rows, columns]. The strides of its axes of size 1 mean nothing, and are replaced.
MatmulOperand to_operand(const BoundView& view) {
  CASTIRON_ASSERT(view.shape.size() == 3);
  MatmulOperand operand{.buffer = view.buffer,
                        .dtype = view.dtype,
                        .byte_offset = view.byte_offset,
                        .rows = view.shape[1],
                        .columns = view.shape[2]};
  operand.row_major = operand.columns <= 1 || view.strides[2] == 1;
  if (operand.row_major) {
    operand.leading = operand.rows == 1 ? operand.columns : view.strides[1];
    CASTIRON_ASSERT(operand.leading >= operand.columns);
  } else {
    operand.leading = view.strides[2];
    CASTIRON_ASSERT((operand.rows == 1 || view.strides[1] == 1) && operand.leading >= operand.rows);
  }
  operand.batch_stride = view.shape[0] == 1 ? 0 : view.strides[0];
  return operand;
}

void fold_batch_into_rows(MatmulProblem& problem) {
  MatmulOperand& a = problem.a;
  const bool evenly_spaced_rows =
      a.rows == 1 ? a.batch_stride >= a.columns : a.batch_stride == a.rows * a.leading;
  if (problem.batch == 1 || problem.b.batch_stride != 0 || !a.row_major || !evenly_spaced_rows) {
    return;
  }
  a.leading = a.batch_stride / a.rows;
  for (MatmulOperand* operand : {&a, &problem.out}) {
    operand->rows *= problem.batch;
    operand->batch_stride = 0;
  }
  problem.batch = 1;
}

}  // namespace

MatmulProblem bind_matmul(const MatmulStep& step, std::span<const int64_t> sizes) {
  const BoundView out = bind_view(step.out, sizes);
  MatmulProblem problem{.batch = out.shape.at(0),
                        .a = to_operand(bind_view(step.a, sizes)),
                        .b = to_operand(bind_view(step.b, sizes)),
                        .bias = std::nullopt,
                        .out = to_operand(out)};
  if (step.bias) {
    BoundView bias = bind_view(*step.bias, sizes);
    bias.shape = {1, 1, problem.out.columns};
    bias.strides = {0, 0, 1};
    problem.bias = to_operand(bias);
  }
  fold_batch_into_rows(problem);
  return problem;
}

void fill_with_bias(const MatmulProblem& problem, const LoadedCode& code, const Addresses& addresses,
                    Stream stream) {
  // Only addresses and strides matter here, so any device will do in the views.
  const std::array shape{problem.batch * problem.out.rows, problem.out.columns};
  const DLTensor out = borrow(problem.out.address(addresses), kHost, to_dlpack(problem.out.dtype), shape);
  if (problem.bias) {
    const std::array<int64_t, 2> broadcast{0, 1};
    code.copy(strided_copy(out, borrow(problem.bias->address(addresses), kHost, out.dtype, shape, broadcast)),
              stream);
  } else {
    code.fill_with_zeros(first_element(out), dense_bytes(out), stream);
  }
}

}  // namespace castiron
