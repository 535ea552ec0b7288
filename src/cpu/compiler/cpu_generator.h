// The CPU back end's compiler: generated loops, and oneDNN for matmul.
#pragma once

#include "codegen/generator.h"

namespace castiron::cpu {

/// For this machine's processor.
Generator make_generator();

/// Loops, scatters, scans and sorts. All are plain loops, which the system compiler vectorises and the
/// runtime shares among threads.
GeneratedStep generate_loop(const Group& group, const Schedule& schedule);

/// Compiles the kernels with the system's C++ compiler into shared objects.
void build_modules(std::vector<KernelSource> sources, Program& program);

}  // namespace castiron::cpu
