// The GPU back end's compiler. It needs NVRTC, but no GPU.
#pragma once

#include <string>

#include "base/tf32.h"
#include "codegen/generator.h"

namespace castiron::cuda {

/// An H100's. It only steers choices: every kernel is right on any number.
constexpr int kMultiprocessors = 132;

/// `architecture` is "sm_90", "compute_80" or the like. On sm_90, matmuls in the half types and TF32 are our
/// own unless `portable`.
Generator make_generator(const std::string& architecture, bool portable, Tf32 tf32);

/// Elementwise loops, row reductions and scatters.
GeneratedStep generate_loop(const Group& group, const Schedule& schedule);

GeneratedStep generate_row_operation(const Group& group, const Schedule& schedule);

/// Whether the shapes fit our own kernel. matmul_precision.h says whether the dtype does.
bool can_fuse_matmul(const ir::Value& matmul);
bool can_fuse_convolution(const ir::Value& convolution);
/// For either of those.
GeneratedStep generate_matmul(const Group& group, const Schedule& schedule);

bool can_fuse_attention(const ir::Value& attention);
GeneratedStep generate_attention(const Group& group, const Schedule& schedule, bool tuned);

/// Compiles each kernel into a module of its own. `tuned` allows what only sm_90 has.
void build_modules(std::vector<KernelSource> sources, Program& program, bool tuned,
                   const BuildOptions& options);

}  // namespace castiron::cuda
