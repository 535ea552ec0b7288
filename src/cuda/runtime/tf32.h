#pragma once

#include <cstdlib>
#include <string_view>

namespace castiron::cuda {

/// NVIDIA's libraries take this variable as a ban on TF32, whatever a program asks for.
inline bool is_tf32_forbidden() {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  return setting != nullptr && std::string_view(setting) == "0";
}

}  // namespace castiron::cuda
