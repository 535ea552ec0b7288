// An exported autocast region holds no casts: `linear` takes float32 and records bfloat16.
#pragma once

#include <optional>

#include "import/call.h"

namespace castiron::aten {

/// Whether a graph was traced with autocast on around it, which leaves no region to say so.
bool shows_autocast(const exported::Graph& graph);

/// The node's arguments as autocast would hand them to the op, or nothing if it would leave them alone.
std::optional<Scope> autocast_arguments(const exported::Node& node, const Scope& scope);

}  // namespace castiron::aten
