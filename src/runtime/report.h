// What an engine holds: target, inputs with their ranges, outputs, weights, memory, plans and kernels.
#pragma once

#include <string>

#include "runtime/program.h"

namespace castiron {

/// {"target": {"device": "cpu" or "cuda", "architecture"}, "targets": [architecture, and any others],
///  "symbols": [{"name", "min", "max" (each null if unbounded), "example", "from_data"}], "guards": [text],
///  "inputs": [{"name", "dtype", "shape": [integer or text], "written", "integer"}],
///  "outputs": [{"name", "dtype", "shape"}], "weights": [{"name", "dtype", "shape", "written"}],
///  "memory": {"weight_bytes", "state_bytes", "code_bytes", "example_scratch_bytes",
///             "largest_scratch_bytes" (null if unbounded)},
///  "prepare": [step], "host_calls": [{"name", "label", "reason"}], "stages": [[plan]], "plans": [plan],
///  "kernels": [{"symbol", "kind", "threads", "shared_bytes", "registers", "spill_bytes"}]}
/// A plan is {"condition", "steps": [step]}.
/// A step is {"kind": its kernel's kind or "library_matmul", "label", "kernel": index or null, "condition"}.
std::string report_json(const Program& program);

std::string report_text(const Program& program);

/// The steps of a call at the exported sizes, and the data that flows between them, in Graphviz's DOT.
std::string report_dot(const Program& program);

}  // namespace castiron
