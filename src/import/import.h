// Reads torch.export's JSON (schema 8) into a tensor graph.
#pragma once

#include <string_view>

#include "base/signature.h"
#include "import/options.h"
#include "import/recorder.h"
#include "ir/graph.h"

namespace castiron {

/// In `graph`, input `i` is Buffer{Input, i} and weight `i` is Buffer{Weight, i}, or Buffer{State, i} if the
/// program writes it. `graph.outputs` starts with `signature.outputs`, and goes on with what the script asks
/// for.
struct ImportedProgram {
  Signature signature;
  ir::Graph graph;
  RecordedScript script;
};

/// Whether the importer has a lowering for an operator such as "aten.add.Tensor".
bool is_known_operator(std::string_view name);

ImportedProgram import_program(std::string_view graph_json, const ImportOptions& options = {});

}  // namespace castiron
