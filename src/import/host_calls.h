// Lowers an operator to a call of the host, which runs it with PyTorch or with a registered function.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "import/operators.h"
#include "import/options.h"
#include "import/schema.h"

namespace castiron::aten {

/// The operators that may run on the host.
class HostOperators {
 public:
  struct Entry {
    Schema schema;
    bool always = false;
  };

  explicit HostOperators(const ImportOptions& options);

  /// Null unless the operator, such as "aten.sort.default", is one of them.
  const Entry* find(std::string_view name) const;

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

Results lower_to_host_call(const Call& call, const Schema& schema, std::string reason);

}  // namespace castiron::aten
