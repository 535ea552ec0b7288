#pragma once

#include "plan/schedule.h"

namespace castiron {

/// Gives each stored value that has no buffer yet a Scratch one, shared with values that are dead by then.
void assign_scratch(Schedule& schedule);

}  // namespace castiron
