#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace castiron {

/// Escapes the control characters in a user's text, so that it stays on one line and cannot drive a terminal.
inline std::string printable(std::string_view text) {
  std::string result;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    result += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, character);
  }
  return result;
}

}  // namespace castiron
