#pragma once

#include "runtime/program.h"

namespace castiron {

/// Throws unless a program that was read from a file is whole enough to describe and to fill with weights.
/// Whether its code is safe to run is beyond any check.
void check_program(const Program& program);

}  // namespace castiron
