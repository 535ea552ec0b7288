#include "base/switches.h"

#include <fmt/core.h>

#include <cstdlib>

namespace castiron {

bool lists(const char* variable, std::string_view word) {
  const char* words = std::getenv(variable);
  return words != nullptr && fmt::format(",{},", words).find(fmt::format(",{},", word)) != std::string::npos;
}

bool debugging(std::string_view topic) {
  return lists("CASTIRON_DEBUG", topic);
}

bool enabled(std::string_view optimization) {
  return !lists("CASTIRON_DISABLE", optimization);
}

}  // namespace castiron
