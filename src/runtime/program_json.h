// A Program as JSON, without its machine code. Expressions are text, in which size symbol `i` is "s<i>".
#pragma once

#include <string>
#include <string_view>

#include "runtime/program.h"

namespace castiron {

std::string program_to_json(const Program& program);

/// Leaves `modules` empty. Throws Error if the text is not such a program.
Program program_from_json(std::string_view text);

}  // namespace castiron
