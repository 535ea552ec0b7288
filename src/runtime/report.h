// What an engine holds: target, inputs with their ranges, outputs, weights, memory, plans and kernels.
#pragma once

#include <string>

#include "runtime/program.h"

namespace castiron {

/// {"target": {"device": "cpu" or "cuda", "architecture"},
///  "symbols": [{"name", "min", "max" (null if unbounded), "example"}], "guards": [text],
///  "inputs": [{"name", "dtype", "shape": [integer or text], "written"}], "outputs": [{"name", "dtype",
///  "shape"}], "weights": [{"name", "dtype", "shape", "written"}], "memory": {"weight_bytes", "state_bytes",
///  "code_bytes", "example_scratch_bytes",
///             "largest_scratch_bytes" (null if unbounded)},
///  "prepare": [step], "plans": [{"condition", "steps": [step]}],
///  "kernels": [{"symbol", "kind", "threads", "shared_bytes", "registers", "spill_bytes"}]}
/// A step is {"kind": its kernel's kind or "library_matmul", "label", "kernel": index or null}.
std::string report_json(const Program& program);

std::string report_text(const Program& program);

}  // namespace castiron
