// The environment variables for finding faults. They hold comma-separated words, and are read at each
// use.
#pragma once

#include <string_view>

namespace castiron {

/// Whether `word` is among the comma-separated words of an environment variable.
bool lists(const char* variable, std::string_view word);

/// Whether CASTIRON_DEBUG names `topic`: "time", "graph", "tiles" or "source".
bool debugging(std::string_view topic);

/// Whether `optimization` is on, that is, not named in CASTIRON_DISABLE.
bool enabled(std::string_view optimization);

}  // namespace castiron
