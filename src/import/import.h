// Reads torch.export's JSON (schema 8) into a tensor graph.
#pragma once

#include <string_view>

#include "base/signature.h"
#include "ir/graph.h"

namespace castiron {

/// In `graph`, input `i` is Buffer{Input, i} and weight `i` is Buffer{Weight, i}, or Buffer{State, i} if the
/// program writes it. `graph.outputs` matches `signature.outputs`.
struct ImportedProgram {
  Signature signature;
  ir::Graph graph;
};

ImportedProgram import_program(std::string_view graph_json);

}  // namespace castiron
