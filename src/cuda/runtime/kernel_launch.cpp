#include "cuda/runtime/kernel_launch.h"

#include <limits>

#include "base/error.h"
#include "base/overloaded.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/tf32.h"

namespace castiron::cuda {

CUresult Function::launch(unsigned blocks, void** parameters, bool overlap, CUstream stream) const {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = blocks,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = shared_bytes,
                              .hStream = stream,
                              .attrs = overlap ? &attribute : nullptr,
                              .numAttrs = overlap ? 1U : 0U};
  return driver().cuLaunchKernelEx(&config, handle, parameters, nullptr);
}

KernelLaunch::KernelLaunch(const Function& function, const Step& step, std::span<const int64_t> sizes,
                           bool overlap)
    : function_(function), overlap_(overlap), label_(&step.label) {
  const auto& kernel = std::get<KernelStep>(step.action);
  const int64_t blocks = evaluate(kernel.work_items, sizes);
  if (blocks > std::numeric_limits<int32_t>::max()) {
    fail("{} needs {} thread blocks at these sizes, which is more than a GPU can launch.", step.label,
         blocks);
  }
  blocks_ = static_cast<unsigned>(blocks);

  const auto note_use = [this](Buffer buffer) {
    if (is_callers(buffer)) {
      callers_buffers_.push_back(buffer);
    }
  };
  const auto add_parameter = Overloaded{
      [&](const Buffer& buffer) {
        parameters_.emplace_back(Pointer{.buffer = buffer});
        note_use(buffer);
      },
      [&](const Expr& size) { parameters_.emplace_back(evaluate(size, sizes)); },
      [&](Tf32Ban) { parameters_.emplace_back(int64_t{is_tf32_forbidden() ? 1 : 0}); },
      [&](const TensorMap& map) {
        parameters_.emplace_back(std::make_unique<Map>(map, sizes));
        note_use(map.view.buffer);
      },
  };
  parameters_.reserve(kernel.arguments.size());
  values_.reserve(kernel.arguments.size());
  for (const Argument& argument : kernel.arguments) {
    std::visit(add_parameter, argument);
  }
}

void KernelLaunch::launch(const Addresses& addresses, CUstream stream) {
  const CUresult result = function_.launch(blocks_, parameters_for(addresses), overlap_, stream);
  if (result != CUDA_SUCCESS) {
    check(result, "launch " + *label_);
  }
}

CUDA_KERNEL_NODE_PARAMS KernelLaunch::node_parameters(const Addresses& addresses) {
  return {.func = function_.handle,
          .gridDimX = blocks_,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = function_.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = function_.shared_bytes,
          .kernelParams = parameters_for(addresses)};
}

void** KernelLaunch::parameters_for(const Addresses& addresses) {
  const auto update = Overloaded{
      [&](Pointer& pointer) -> void* {
        pointer.address = addresses.of(pointer.buffer);
        return static_cast<void*>(&pointer.address);
      },
      [](int64_t& size) -> void* { return &size; },
      [&](const std::unique_ptr<Map>& held) -> void* {
        Map& map = *held;
        if (std::byte* address = addresses.of(map.buffer); address != map.address) {
          map.layout.encode(address, map.encoded);
          map.address = address;
        }
        return &map.encoded;
      },
  };
  values_.clear();
  for (auto& parameter : parameters_) {
    values_.push_back(std::visit(update, parameter));
  }
  return values_.data();
}

}  // namespace castiron::cuda
