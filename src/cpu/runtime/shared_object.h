#pragma once

#include <string_view>

#include "base/shared_library.h"

namespace castiron::cpu {

/// Loads a shared object from its bytes, without touching the disk.
SharedLibrary load_shared_object(std::string_view bytes);

}  // namespace castiron::cpu
