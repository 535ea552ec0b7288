// How the flat inputs and outputs of a graph sit in the arguments and result of the Python call.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/exported.h"

namespace castiron::exported {

/// See Signature::call_structure.
std::string call_structure_of(const Program& program);

/// Finds the inputs that guards mention.
class InputPaths {
 public:
  explicit InputPaths(const Program& program);

  /// The position among the user's inputs, tensors or not, of a path such as `L['batch']['ids'][0]`.
  std::optional<int> find(std::string_view path) const;

 private:
  using Keys = std::vector<std::string>;

  std::map<Keys, int> leaves_;
  Keys keywords_;
};

}  // namespace castiron::exported
