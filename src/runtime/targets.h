// Programs that hold code for several GPUs, and which of them runs where.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program.h"

namespace castiron {

struct GpuArchitecture {
  int number = 0;  ///< 90 for sm_90.
  bool is_ptx = false;
};

/// Reads "sm_90" or "compute_80".
std::optional<GpuArchitecture> parse_gpu_architecture(std::string_view name);

/// Adds `other`, which is the same model compiled for another GPU.
void add_target(Program& program, Program other);

/// The program's own, and then those of its other targets.
std::vector<std::string> architectures_of(const Program& program);

/// Whether any of the program's targets runs on a GPU such as "sm_90".
bool runs_on(const Program& program, std::string_view gpu);

/// The same program, with the target that suits `gpu` best as its own. Throws if none runs there.
Program select_target(Program program, std::string_view gpu);

}  // namespace castiron
