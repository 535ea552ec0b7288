// Reads the .pt2 archives that torch.export.save writes. Nothing in them is unpickled.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "base/host_tensor.h"

namespace castiron {

class Archive {
 public:
  explicit Archive(const std::filesystem::path& path);

  std::string graph_json() const;
  /// Reads the parameter, buffer or constant `name`. Tensors are read one at a time, to bound memory.
  HostTensor weight(const std::string& name) const;
  /// See ImportOptions.
  std::map<std::string, std::string> weight_identities() const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace castiron
