// Instantiates src/cuda/kernels/matmul_few_rows.cuh.
#pragma once

#include "codegen/generator.h"

namespace castiron::cuda {

bool has_few_rows(const ir::Value& product, std::span<const int64_t> sizes);

GeneratedStep generate_few_rows(const Group& group, const Schedule& schedule);

}  // namespace castiron::cuda
