#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

namespace castiron {

/// A line on standard error that tells how a compilation is going. It appears only on a terminal, and only
/// once there has been some wait. It is erased at the end.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  /// Takes what a Progress does.
  void show(std::string_view phase, size_t done, size_t total);

 private:
  bool wanted_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::string shown_;
};

}  // namespace castiron
