// What a later group needs of a grouped matmul. See plan/grouped_epilogues.h.
#pragma once

#include <optional>
#include <vector>

#include "plan/schedule.h"

namespace castiron {

/// The indices of the matmul that one element of `group` reads, were all the `members` of its epilogue
/// recomputed. The first of those stores the matmul. Nothing if an epilogue cannot compute the group.
std::optional<std::vector<Shape>> product_reads(const std::vector<Group>& members, const Group& group,
                                                const Schedule& schedule);

}  // namespace castiron
