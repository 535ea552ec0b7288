// What the importer cannot learn from an exported graph.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace castiron {

/// Which of a float32 program's matmuls, convolutions and attentions are to run in a half type.
struct Autocast {
  std::string dtype;  ///< "float16" or "bfloat16".
  /// Exported nodes that stay in float32.
  std::vector<std::string> excluded_nodes;
  /// So does an op whose sums may have more terms than this.
  std::optional<int64_t> max_depth;
};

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
  std::optional<Autocast> autocast;
};

}  // namespace castiron
