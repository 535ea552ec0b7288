// The two environment variables for finding faults. Both hold comma-separated words, and are read at each
// use.
#pragma once

#include <string_view>

namespace castiron {

/// Whether CASTIRON_DEBUG names `topic`: "time", "graph" or "source".
bool debugging(std::string_view topic);

/// Whether `optimization` is on, that is, not named in CASTIRON_DISABLE.
bool enabled(std::string_view optimization);

}  // namespace castiron
