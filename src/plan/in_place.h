// Lets steps write over memory whose contents are no longer needed, so that a cache is never copied.
#pragma once

#include <span>

#include "plan/schedule.h"

namespace castiron {

/// Gives each scatter its base's memory, or that of a copy where the base is still needed. Each write's value
/// comes with its target as its buffer. If the old contents outlive that, it is copied there last instead.
void place_updates(Schedule& schedule, std::span<const ir::Write> writes);

}  // namespace castiron
