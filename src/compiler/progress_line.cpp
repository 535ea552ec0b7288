#include "compiler/progress_line.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "base/switches.h"

namespace castiron {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

ProgressLine::ProgressLine() : wanted_(isatty(STDERR_FILENO) != 0 && enabled("progress")) {}

ProgressLine::~ProgressLine() {
  if (!shown_.empty()) {
    std::fputs(kEraseLine, stderr);
  }
}

void ProgressLine::show(std::string_view phase, size_t done, size_t total) {
  const auto seconds =
      std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - start_).count();
  if (!wanted_ || seconds == 0) {
    return;
  }
  const std::string count = total == 0 ? "" : fmt::format(", {} of {}", done, total);
  const std::string line = fmt::format("{}castiron: {}{} ({} s)", kEraseLine, phase, count, seconds);
  if (line != shown_) {
    std::fputs(line.c_str(), stderr);
    shown_ = line;
  }
}

}  // namespace castiron
