// What the importer cannot learn from an exported graph.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace castiron {

struct ImportOptions {
  /// Schemas, as PyTorch prints them, of the operators that always run on the host. A graph does not say
  /// which arguments an operator writes, and its schema does.
  std::vector<std::string> host_operators;
  /// Schemas of the operators that run on the host where the importer lacks or refuses them.
  std::vector<std::string> fallback_operators;
  /// By weight: any text that is equal for those that are one tensor in the model.
  std::map<std::string, std::string> weight_identities;
  /// Weights to keep as buffers that others may write, even though this program does not.
  std::vector<std::string> mutable_buffers;
};

}  // namespace castiron
