// The elementwise ops after a matmul, as the lambda that src/cuda/kernels/matmul_epilogue.cuh describes.
#pragma once

#include <string>

#include "codegen/body_printer.h"
#include "cuda/compiler/matmul_tiles.h"

namespace castiron::cuda {

/// The names of an epilogue's loop variables, for its printer.
std::vector<std::string> epilogue_variables();

Body lower_epilogue(const Group& group, const Schedule& schedule, int lanes);

EpilogueCost cost_of_epilogue(const Group& group, const Schedule& schedule);

/// Defines `epilogue`.
std::string print_epilogue(BodyPrinter& printer, int lanes);

/// The initialiser of the kernel's MatmulSizes.
std::string print_sizes(const Group& group, BodyPrinter& printer);

}  // namespace castiron::cuda
