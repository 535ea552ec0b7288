// The C interface's options, engines and contexts.
#include <castiron/engine.h>
#include <castiron/safetensors.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/c_api/guard.h"

using namespace castiron;
using namespace castiron::c_api;

namespace {

/// Inputs or outputs as C sees them, and what that points into.
class Descriptions {
 public:
  explicit Descriptions(std::vector<TensorInfo> tensors) : tensors_(std::move(tensors)) {
    for (const TensorInfo& tensor : tensors_) {
      const SizeRange values = tensor.integer.value_or(SizeRange());
      infos_.push_back({.name = tensor.name.c_str(),
                        .dtype = tensor.dtype,
                        .ndim = static_cast<int32_t>(tensor.shape.size()),
                        .min_shape = keep_bounds(tensor, &SizeRange::min),
                        .max_shape = keep_bounds(tensor, &SizeRange::max),
                        .is_written = tensor.written ? 1 : 0,
                        .is_integer = tensor.integer ? 1 : 0,
                        .min_value = values.min,
                        .max_value = values.max});
    }
  }

  void lend(const castiron_tensor_info** infos, size_t* count) const {
    *required(infos) = infos_.data();
    *required(count) = infos_.size();
  }

 private:
  const int64_t* keep_bounds(const TensorInfo& tensor, int64_t SizeRange::* bound) {
    std::vector<int64_t>& shape = shapes_.emplace_back();
    for (const SizeRange& size : tensor.shape) {
      shape.push_back(size.*bound);
    }
    return shape.data();
  }

  std::vector<TensorInfo> tensors_;
  std::deque<std::vector<int64_t>> shapes_;
  std::vector<castiron_tensor_info> infos_;
};

DLManagedTensor* hand_over(const Tensor& tensor) {
  struct Owner {
    Tensor tensor;
    DLManagedTensor managed{};
  };
  auto* owner = new Owner{tensor};
  owner->managed.dl_tensor = owner->tensor;
  owner->managed.manager_ctx = owner;
  owner->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Owner*>(self->manager_ctx); };
  return &owner->managed;
}

}  // namespace

struct castiron_options {
  EngineOptions options;
  std::optional<Engine> lender;
};

struct castiron_engine {
  Engine engine;
  Descriptions inputs{engine.inputs()};
  Descriptions outputs{engine.outputs()};
};

struct castiron_context {
  Context context;
  std::vector<std::string> input_names;
  size_t output_count;
};

castiron_status castiron_options_create(castiron_options** options) {
  return guarded([&] {
    required(options);
    *options = new castiron_options();
  });
}

void castiron_options_destroy(castiron_options* options) {
  delete options;
}

castiron_status castiron_options_set_device(castiron_options* options, int gpu) {
  return guarded([&] { required(options)->options.device = gpu; });
}

castiron_status castiron_options_set_weight_budget(castiron_options* options, size_t bytes) {
  return guarded([&] { required(options)->options.weight_budget = bytes; });
}

castiron_status castiron_options_set_check_indices(castiron_options* options, int check) {
  return guarded([&] { required(options)->options.check_indices = check != 0; });
}

castiron_status castiron_options_set_share(castiron_options* options, const castiron_engine* lender) {
  return guarded(
      [&] { options->options.share = &required(options)->lender.emplace(required(lender)->engine); });
}

castiron_status castiron_options_set_allocator(castiron_options* options, castiron_allocate allocate,
                                               castiron_release release, void* user) {
  return guarded([&] {
    required(allocate);
    required(release);
    required(options)->options.allocator = [=](size_t bytes, Stream stream) -> std::shared_ptr<void> {
      void* memory = allocate(user, bytes, stream);
      if (memory == nullptr) {
        return nullptr;
      }
      return {memory, [=](void* owned) { release(user, owned, stream); }};
    };
  });
}

castiron_status castiron_engine_load(const char* path, const castiron_options* options,
                                     castiron_engine** engine) {
  return guarded([&] {
    required(engine);
    *engine = new castiron_engine{
        Engine::load(required(path), options != nullptr ? options->options : EngineOptions())};
  });
}

void castiron_engine_destroy(castiron_engine* engine) {
  delete engine;
}

castiron_status castiron_engine_save(const castiron_engine* engine, const char* path, int with_weights) {
  return guarded([&] { required(engine)->engine.save(required(path), {.weights = with_weights != 0}); });
}

castiron_status castiron_engine_device(const castiron_engine* engine, DLDevice* device) {
  return guarded([&] { *required(device) = required(engine)->engine.device(); });
}

castiron_status castiron_engine_inputs(const castiron_engine* engine, const castiron_tensor_info** inputs,
                                       size_t* count) {
  return guarded([&] { required(engine)->inputs.lend(inputs, count); });
}

castiron_status castiron_engine_outputs(const castiron_engine* engine, const castiron_tensor_info** outputs,
                                        size_t* count) {
  return guarded([&] { required(engine)->outputs.lend(outputs, count); });
}

castiron_status castiron_engine_refit(castiron_engine* engine, const char* const* names,
                                      const DLTensor* values, size_t count, int strict) {
  return guarded([&] {
    NamedTensors weights;
    for (size_t i = 0; i < count; ++i) {
      const char* name = required(required(names)[i]);
      if (!weights.emplace(name, Tensor(required(values)[i], nullptr)).second) {
        fail("weight '{}' was given twice.", name);
      }
    }
    required(engine)->engine.refit(weights, {.strict = strict != 0});
  });
}

castiron_status castiron_engine_refit_from_file(castiron_engine* engine, const char* safetensors_path,
                                                int strict) {
  return guarded([&] {
    required(engine)->engine.refit(read_safetensors(required(safetensors_path)), {.strict = strict != 0});
  });
}

castiron_status castiron_engine_set_buffer(castiron_engine* engine, const char* name, const DLTensor* value,
                                           void* stream) {
  return guarded([&] { required(engine)->engine.set_buffer(required(name), *required(value), stream); });
}

castiron_status castiron_engine_reset_buffers(castiron_engine* engine, void* stream) {
  return guarded([&] {
    for (const std::string& name : required(engine)->engine.buffer_names()) {
      engine->engine.reset_buffer(name, stream);
    }
  });
}

castiron_status castiron_context_create(const castiron_engine* engine, castiron_context** context) {
  return guarded([&] {
    required(context);
    const Engine& loaded = required(engine)->engine;
    *context = new castiron_context{loaded.context(), loaded.input_names(), loaded.output_names().size()};
  });
}

void castiron_context_destroy(castiron_context* context) {
  delete context;
}

castiron_status castiron_context_seed(castiron_context* context, uint64_t seed) {
  return guarded([&] { required(context)->context.seed(seed); });
}

castiron_status castiron_run(castiron_context* context, const DLTensor* inputs, size_t input_count,
                             DLManagedTensor** outputs, size_t output_count, void* stream) {
  return guarded([&] {
    const std::vector<std::string>& names = required(context)->input_names;
    if (input_count != names.size() || output_count != context->output_count) {
      fail("this engine has {} inputs and {} outputs, but the call has {} and {}.", names.size(),
           context->output_count, input_count, output_count);
    }
    std::vector<NamedInput> named;
    for (const DLTensor& input : array_of(inputs, input_count)) {
      named.push_back({names[named.size()], input});
    }
    const std::span<DLManagedTensor*> results = array_of(outputs, output_count);
    std::ranges::transform(context->context.run(named, stream), results.begin(), hand_over);
  });
}

castiron_status castiron_run_into(castiron_context* context, const DLTensor* inputs, size_t input_count,
                                  castiron_provide_output provide_output, void* user, void* stream) {
  return guarded([&] {
    required(provide_output);
    const auto provide = [&](int index, std::span<const int64_t> shape) {
      return provide_output(user, index, shape.data(), static_cast<int32_t>(shape.size()));
    };
    required(context)->context.run_into(array_of(inputs, input_count), provide, stream);
  });
}
