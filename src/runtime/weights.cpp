#include "runtime/weights.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/device.h"
#include "runtime/sizes.h"

namespace castiron {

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

Tensor fetch_weight(const WeightSource& source, const WeightSpec& spec, DLDevice device) {
  const Tensor weight = source(spec.name);
  check_weight(spec, weight);
  return dense_on(device, weight);
}

}  // namespace castiron
