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
  return spec - signature.weights.begin();
}

Tensor fetch_weight(const WeightSource& source, const WeightSpec& spec, DLDevice device) {
  const Tensor weight = source(spec.name);
  const std::vector<int64_t> shape = evaluate_each(spec.shape, {});
  if (from_dlpack(weight.dtype()) != spec.dtype || !std::ranges::equal(weight.shape(), shape)) {
    fail("weight '{}' is {} of shape {}, but the program was exported with {} of shape {}.", spec.name,
         describe(weight.dtype()), describe(weight.shape()), name_of(spec.dtype), describe(shape));
  }
  return dense_on(device, weight);
}

}  // namespace castiron
