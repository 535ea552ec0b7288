// The original weights, by name.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>

#include "base/signature.h"
#include "runtime/tensors.h"

namespace castiron {

/// The position in `signature.weights` of `name`, or of the weight that it is tied to. Throws if there is
/// none.
size_t weight_index(const Signature& signature, std::string_view name);

/// Throws unless `value` has the weight's dtype and shape.
void check_weight(const WeightSpec& spec, const DLTensor& value);

/// Asks `source` for a weight, and checks its dtype and shape.
std::optional<Tensor> fetch_weight(const WeightSource& source, const WeightSpec& spec);

/// Export numbers the tensors that `forward` creates, so in two programs one such name means two things.
bool is_lasting_name(std::string_view name);

/// By `weight_index`.
using WeightValues = std::map<size_t, Tensor>;

/// Checks new values for weights: their names if `strict`, dtypes, shapes and devices, and that those for one
/// tied weight agree.
WeightValues resolve_weights(const Signature& signature, const NamedTensors& weights, bool strict);

/// A tied weight's value appears under each of its names.
NamedTensors under_all_names(const Signature& signature, const WeightValues& values);

/// The tensors of several safetensors files, as a large model's shards are. No name may be in two of them.
NamedTensors read_weight_files(std::span<const std::filesystem::path> paths);

/// `source`, less the parameters and persistent buffers. `signature` must outlive the result.
WeightSource without_state_dict(const Signature& signature, WeightSource source);

}  // namespace castiron
