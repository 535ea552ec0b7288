// What an operator's schema says about writes and aliases.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace castiron::aten {

struct Schema {
  /// An argument or a result. In `Tensor(a!) self`, the alias set is "a".
  struct Part {
    std::string name;
    std::string alias_set;
    bool written = false;
  };

  std::string name;  ///< "mylib.scale.default".
  std::vector<Part> arguments;
  std::vector<Part> results;
};

/// Reads `mylib::scale(Tensor(a!) x, float factor=2.) -> ()`.
Schema parse_schema(std::string_view text);

}  // namespace castiron::aten
