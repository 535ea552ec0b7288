// Cuts a program's one graph into the stages of its script, each an ordinary graph.
#pragma once

#include <vector>

#include "import/recorder.h"
#include "ir/graph.h"

namespace castiron {

struct StageGraph {
  ir::Graph graph;
  std::vector<script::Variable> outputs;
};

struct StagedProgram {
  script::Block script;
  std::vector<StageGraph> stages;
  ir::Graph last;  ///< Gives the program's outputs.
};

/// A node is computed by the first stage that needs it, and kept in a variable if a later one needs it too. A
/// buffer is written as soon as its new contents are known and its old ones are no longer read. The first
/// `output_count` outputs of `graph` are the program's.
StagedProgram cut_into_stages(const ir::Graph& graph, size_t output_count, const RecordedScript& recorded);

}  // namespace castiron
