#pragma once

#include "cuda/runtime/kernel_launch.h"
#include "runtime/strided_copy.h"

namespace castiron::cuda {

/// `function` is the kernel of cuda/kernels/strided_copy.cuh, and its context is current.
void copy_on_gpu(const Function& function, const StridedCopy& copy, CUstream stream);

}  // namespace castiron::cuda
