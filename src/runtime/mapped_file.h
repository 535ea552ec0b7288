#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace castiron {

/// A whole file in read-only memory.
struct MappedFile {
  std::shared_ptr<const void> mapping;
  std::span<const std::byte> bytes;
};

MappedFile map_file(const std::filesystem::path& path);

}  // namespace castiron
