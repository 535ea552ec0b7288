// Finding a program's steps, and what they use.
#pragma once

#include <string>
#include <vector>

#include "runtime/program.h"

namespace castiron {

/// All but the prepare plan.
std::vector<const Plan*> plans_of_calls(const Program& program);

/// Every buffer whose address the step is given, once each.
std::vector<Buffer> buffers_used_by(const Step& step);
/// The indices of the Weight buffers among those.
std::vector<int> weights_used_by(const Step& step);

/// Its kernel's kind, or "library_matmul".
std::string kind_of(const Program& program, const Step& step);

}  // namespace castiron
