// Checks a call's inputs against the signature. Each error names the input, the rule and what was received.
#pragma once

#include <castiron/engine.h>

#include <cstdint>
#include <span>
#include <vector>

#include "base/signature.h"

namespace castiron {

/// In the signature's order. Each input must be named exactly once.
std::vector<DLTensor> order_inputs(const Signature& signature, std::span<const NamedInput> inputs);

/// Checks the count, and each input's device, dtype and rank.
void check_input_types(const Signature& signature, DLDevice device, std::span<const DLTensor> inputs);

/// The value of an input that is a Python int.
int64_t integer_in(const DLTensor& input);

/// Reads the size symbols off the inputs' shapes, and checks ranges, every other axis and the guards.
std::vector<int64_t> bind_sizes(const Signature& signature, std::span<const DLTensor> inputs);

/// Checks that the program's writes to its inputs will have the effect that they had when it was exported.
void check_input_layouts(const Signature& signature, std::span<const DLTensor> inputs,
                         std::span<const int64_t> sizes);

}  // namespace castiron
