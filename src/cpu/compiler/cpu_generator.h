// The CPU back end's compiler: generated loops and convolutions, and oneDNN for matmul.
#pragma once

#include "codegen/body_printer.h"
#include "codegen/generator.h"

namespace castiron::cpu {

/// `architecture` is an instruction-set level that this processor runs.
Generator make_generator(const std::string& architecture);

/// Loops, scatters, scans and sorts. All are plain loops, which the system compiler vectorises and the
/// runtime shares among threads.
GeneratedStep generate_loop(const Group& group, const Schedule& schedule);
GeneratedStep generate_column_reduction(const Group& group, const Schedule& schedule);
/// What a reduction keeps its running result in.
DType total_type(const Instruction& reduce);

/// As in kernels/convolution.h.
constexpr int64_t kTileFilters = 16;

bool can_fuse_convolution(const ir::Value& convolution);
GeneratedStep generate_convolution(const Group& group, const Schedule& schedule);

/// The kernel that runs `statements` for each `item`, of which each touches `item_cost` elements.
GeneratedStep assemble(std::string_view kind, std::string_view statements, const BodyPrinter& printer,
                       const Expr& items, const Expr& item_cost);

/// Compiles the kernels with the system's C++ compiler into shared objects.
void build_modules(std::vector<KernelSource> sources, Program& program, const BuildOptions& options);

}  // namespace castiron::cpu
