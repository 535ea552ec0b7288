// Instruction-set levels, as Target::architecture names them.
#pragma once

#include <string>
#include <string_view>

namespace castiron {

/// The highest level that this processor runs.
std::string cpu_architecture();

bool cpu_runs(std::string_view architecture);

}  // namespace castiron
