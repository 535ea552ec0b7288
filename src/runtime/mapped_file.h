#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace castiron {

/// A whole file in read-only memory.
struct MappedFile {
  std::shared_ptr<const void> mapping;
  std::span<const std::byte> bytes;

  std::string_view text() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
};

MappedFile map_file(const std::filesystem::path& path);

}  // namespace castiron
