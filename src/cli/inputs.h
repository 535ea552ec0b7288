// Inputs for a call from the command line: on the engine's device, and in the engine's order.
#pragma once

#include <castiron/engine.h>

#include <string>
#include <vector>

namespace castiron::cli {

/// Each source is NAME=FILE, or a safetensors file whose tensors have the inputs' names.
std::vector<Tensor> read_inputs(const Engine& engine, const std::vector<std::string>& sources);

/// At the export's example sizes. Floats are normally distributed. Integers and booleans are all 1, which
/// serves as an index, a divisor and a mask.
std::vector<Tensor> seeded_inputs(const Engine& engine);

}  // namespace castiron::cli
