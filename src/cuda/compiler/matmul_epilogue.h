// The elementwise ops after a matmul, as the lambda that src/cuda/kernels/matmul_epilogue.cuh describes.
#pragma once

#include <string>

#include "codegen/body_printer.h"
#include "cuda/compiler/matmul_tiles.h"

namespace castiron::cuda {

/// The names of an epilogue's loop variables, for its printer.
std::vector<std::string> epilogue_variables();

Body lower_epilogue(const Group& group, const Schedule& schedule, int lanes);

EpilogueCost cost_of_epilogue(const Body& body);
EpilogueCost cost_of_epilogue(const Group& group, const Schedule& schedule);

/// Whether errors far below a half type's rounding can make no difference: see kernels/matmul_math.cuh. It
/// takes for granted that they make none to a sum along a row.
bool may_approximate(const Body& body);

/// Defines `epilogue`.
std::string print_epilogue(BodyPrinter& printer, int lanes);
/// The same from its two halves. `math` names the namespace that stands in for `op`, if any.
std::string epilogue_lambda(std::string_view loads, std::string_view stores, std::string_view math);

/// The initialiser of the kernel's MatmulSizes.
std::string print_sizes(const Group& group, BodyPrinter& printer);

}  // namespace castiron::cuda
