// The user's mistake is reported with `fail`; Castiron's own with `CASTIRON_ASSERT`, which asks for a report.
#pragma once

#include <castiron/error.h>
#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace castiron {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] void internal_error(std::string_view what, const char* file = __builtin_FILE(),
                                 int line = __builtin_LINE());

}  // namespace castiron

#define CASTIRON_ASSERT(condition) ((condition) ? void() : ::castiron::internal_error(#condition))
