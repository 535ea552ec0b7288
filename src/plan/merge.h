// Makes one step of neighbouring groups. Fusion gives each stored value a kernel; this saves launches.
#pragma once

#include "plan/schedule.h"

namespace castiron {

/// Lets a group store, as a by-product, the elementwise value just before it that it reads in full, as a norm
/// reads a residual sum. Then makes siblings of small loops that do not depend on each other.
void merge_groups(Schedule& schedule);

}  // namespace castiron
