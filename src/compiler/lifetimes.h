#pragma once

#include "compiler/stages.h"

namespace castiron {

/// Fills in `last_uses`, so that a variable's memory is reused. One that a branch or a loop uses lasts until
/// that ends.
void mark_last_uses(StagedProgram& program);

}  // namespace castiron
