// The sources that are compiled at run time: preludes and kernels. The build embeds them.
#pragma once

#include <span>

namespace castiron {

struct EmbeddedFile {
  const char* path;  ///< Relative to src/.
  const char* text;
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace castiron
