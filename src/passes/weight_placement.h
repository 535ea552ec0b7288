#pragma once

#include <map>
#include <optional>

#include "ir/graph.h"
#include "runtime/program.h"

namespace castiron {

/// If `packed` only permutes and joins whole weights that nothing else uses: by weight, where each of them
/// lies once `packed` is stored in `buffer`.
std::optional<std::map<int, View>> place_weights(const ir::Value& packed, Buffer buffer,
                                                 const ir::Users& users);

}  // namespace castiron
