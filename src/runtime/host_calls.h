// The runtime's side of castiron/host_call.h.
#pragma once

#include <castiron/host_call.h>

#include <map>
#include <string>
#include <vector>

#include "runtime/frame.h"

namespace castiron {

struct HostUse {
  std::string name;
  std::string label;
  std::string reason;
};

/// Each place where the program calls the host.
std::vector<HostUse> host_uses(const Program& program);

/// The registered functions that the program calls. Throws if one is missing.
std::map<std::string, HostFunction, std::less<>> find_host_functions(const Program& program);

/// Makes the call, checks its results against what was exported, and binds them.
void call_host(const script::CallHost& call, Frame& frame);

}  // namespace castiron
