#include "runtime/weights.h"

#include <castiron/safetensors.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/sizes.h"

namespace castiron {
namespace {

bool have_same_bits(const Tensor& a, const Tensor& b) {
  if (a.data() == b.data() && std::ranges::equal(a.strides(), b.strides())) {
    return true;
  }
  return std::ranges::equal(footprint(dense_on(kHost, a)), footprint(dense_on(kHost, b)));
}

}  // namespace

size_t weight_index(const Signature& signature, std::string_view name) {
  const auto spec = std::ranges::find(signature.weights, name, &WeightSpec::name);
  if (spec == signature.weights.end()) {
    fail("this engine has no weight named '{}'.", name);
  }
  return spec->tied_to.value_or(spec - signature.weights.begin());
}

void check_weight(const WeightSpec& spec, const DLTensor& value) {
  const std::vector<int64_t> shape = evaluate_each(spec.shape, {});
  if (from_dlpack(value.dtype) != spec.dtype || !std::ranges::equal(shape_of(value), shape)) {
    fail("weight '{}' is {} of shape {}, but the program was exported with {} of shape {}.", spec.name,
         describe(value.dtype), describe(shape_of(value)), name_of(spec.dtype), describe(shape));
  }
}

std::optional<Tensor> fetch_weight(const WeightSource& source, const WeightSpec& spec) {
  std::optional<Tensor> weight = source(spec.name);
  if (weight) {
    check_weight(spec, *weight);
  }
  return weight;
}

bool is_lasting_name(std::string_view name) {
  return name.find("lifted_tensor_") == std::string::npos;
}

WeightValues resolve_weights(const Signature& signature, const NamedTensors& weights, bool strict) {
  WeightValues values;
  for (const auto& [name, value] : weights) {
    if (!strict && std::ranges::count(signature.weights, name, &WeightSpec::name) == 0) {
      continue;
    }
    const size_t index = weight_index(signature, name);
    check_weight(signature.weights[index], value);
    synchronize(value.device());  // This also refuses a device that we cannot read.
    const auto [entry, is_new] = values.emplace(index, value);
    if (!is_new && !have_same_bits(entry->second, value)) {
      fail("'{}' is one tensor under several names in this engine, but they were given different values.",
           signature.weights[index].name);
    }
  }
  return values;
}

NamedTensors under_all_names(const Signature& signature, const WeightValues& values) {
  NamedTensors named;
  for (size_t i = 0; i < signature.weights.size(); ++i) {
    const WeightSpec& spec = signature.weights[i];
    if (const auto value = values.find(spec.tied_to.value_or(i)); value != values.end()) {
      named.emplace(spec.name, value->second);
    }
  }
  return named;
}

NamedTensors read_weight_files(std::span<const std::filesystem::path> paths) {
  NamedTensors all;
  for (const std::filesystem::path& path : paths) {
    NamedTensors tensors = read_safetensors(path);
    all.merge(tensors);
    if (!tensors.empty()) {
      fail("'{}' holds '{}', and so does an earlier file.", path.string(), tensors.begin()->first);
    }
  }
  return all;
}

WeightSource without_state_dict(const Signature& signature, WeightSource source) {
  return [&signature, source = std::move(source)](const std::string& name) {
    return signature.weights[weight_index(signature, name)].in_state_dict ? std::nullopt : source(name);
  };
}

}  // namespace castiron
