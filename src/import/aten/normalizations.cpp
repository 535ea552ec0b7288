// The normalization layers.
#include "base/error.h"
#include "import/aten/layers.h"

namespace castiron::aten {
namespace {

/// The tensor argument `name` in `x`'s dtype, ready to broadcast along axes [first, end) of `x`.
Value parameter(const Call& call, std::string_view name, const Value& x, int first, int end) {
  const Shape shape(x.shape().begin() + first, x.shape().begin() + end);
  const Value value = ir::convert(call.sizes().conform(call.value(name), shape), x.dtype());
  return ir::reshape(value, splice(shape, end - first, 0, Shape(x.rank() - end, 1)));
}

/// x * weight + bias, where both are optional and span axes [first, end).
Value affine(const Call& call, const Value& x, int first, int end) {
  const Value weighted = call.has("weight") ? x * parameter(call, "weight", x, first, end) : x;
  return call.has("bias") ? weighted + parameter(call, "bias", x, first, end) : weighted;
}

int first_normalized_axis(const Call& call, const Value& x) {
  const Shape normalized = call.shape("normalized_shape");
  const int count = static_cast<int>(normalized.size());
  require_rank("input", x.rank(), count);
  for (int i = 0; i < count; ++i) {
    call.sizes().require_equal(x.size(i - count), normalized[i]);
  }
  return x.rank() - count;
}

/// The native forms also return their statistics. The device of the export decides their dtype, and whether
/// running ones come back empty.
std::vector<Value> with_statistics(const Call& call, const Normalized& normalized, const Shape& shape) {
  std::vector<Value> results{normalized.value};
  if (call.node().outputs.size() == 1) {
    return results;
  }
  const exported::TensorRecord& record = call.result_record(1);
  const bool is_empty = record.sizes.size() == 1 && record.sizes[0].example == 0;
  for (const Value& statistic : {normalized.mean, normalized.inverse_deviation}) {
    if (statistic) {
      results.push_back(is_empty ? ir::constant(0.0, record.dtype, {0})
                                 : ir::reshape(ir::convert(statistic, record.dtype), shape));
    }
  }
  return results;
}

std::vector<Value> layer_norm(const Call& call) {
  const Value x = call.value("input");
  const int first = first_normalized_axis(call, x);
  Normalized normalized = standardize(ir::widen(x), axis_range(first, x.rank()), call.real("eps", 1e-5));
  normalized.value = ir::convert(affine(call, normalized.value, first, x.rank()), x.dtype());
  return with_statistics(call, normalized, normalized.mean.shape());
}

std::vector<Value> rms_norm(const Call& call) {
  const Value input = call.value("input");
  const Value x = ir::widen(input);
  const int first = first_normalized_axis(call, x);
  // The default is the epsilon of the type that it computes in, not of the input's.
  const double machine_epsilon = x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                             : std::numeric_limits<float>::epsilon();
  const Value scale = rsqrt(mean(x * x, axis_range(first, x.rank())) + call.real("eps", machine_epsilon));
  const Value output = ir::convert(affine(call, x * scale, first, x.rank()), input.dtype());
  return with_statistics(call, {.value = output, .mean = {}, .inverse_deviation = scale}, scale.shape());
}

std::vector<Value> group_norm(const Call& call) {
  const Value x = call.value("input");
  require_rank("input", x.rank(), 2);
  const Expr groups = call.size(call.has("group") ? "group" : "num_groups");
  call.sizes().require_equal(mod(x.size(1), groups), 0);
  const std::vector<int> places = axis_range(2, x.rank());
  const Shape by_group{x.size(0), groups, floor_div(x.size(1), groups)};
  const Shape by_channel = splice(x.shape(), 2, x.rank() - 2, Shape(x.rank() - 2, 1));

  // Each channel is summed first. That keeps x's shape, and so works as well with the channels last in
  // memory.
  const auto mean_of_group = [&](const Value& terms) {
    const Value total = sum(ir::reshape(sum(terms, places), by_group), {2});
    return total / size_like(total, by_group[2] * reduced_count(x, places));
  };
  const auto for_channels = [&](const Value& statistic) {
    return ir::reshape(ir::stored(ir::broadcast(statistic, by_group)), by_channel);
  };
  const Value average = mean_of_group(ir::widen(x));
  // Were these one value, it would be stored for its two readers.
  const Value centered = ir::widen(x) - for_channels(average);
  const Value negated = for_channels(average) - ir::widen(x);
  const Value inverse_deviation = rsqrt(mean_of_group(negated * negated) + call.real("eps", 1e-5));
  const Value output = ir::convert(affine(call, centered * for_channels(inverse_deviation), 1, 2), x.dtype());
  return with_statistics(call, {output, average, inverse_deviation}, {x.size(0), groups});
}

/// Standardizes each channel with its running statistics.
Normalized with_running_statistics(const Call& call, const Value& input, double epsilon) {
  const Value x = ir::widen(input);
  const Value average = parameter(call, "running_mean", x, 1, 2);
  const Value inverse_deviation = 1 / sqrt(parameter(call, "running_var", x, 1, 2) + epsilon);
  const Value scale =
      call.has("weight") ? inverse_deviation * parameter(call, "weight", x, 1, 2) : inverse_deviation;
  const auto shifted = [&](const Value& value) {
    return call.has("bias") ? value + parameter(call, "bias", x, 1, 2) : value;
  };
  // One scale and one shift make the cheaper epilogue, but they cancel where the mean is large. Half types
  // have the digits to spare.
  const Value output =
      is_half(input.dtype()) ? x * scale + shifted(-average * scale) : shifted((x - average) * scale);
  return {ir::convert(output, input.dtype()), average, inverse_deviation};
}

/// The running mean and variance, each moved by `momentum` towards the one that was measured over `axes`.
std::vector<Value> advanced_statistics(const Call& call, const Value& x, const std::vector<int>& axes,
                                       double momentum) {
  const Value average = mean(x, axes);
  const Value variance = sum(power(x - average, 2), axes) / size_like(x, reduced_count(x, axes) - 1);
  const auto advance = [&](std::string_view name, const Value& measured) {
    const Tensor running = call.tensor(name);
    const Value moved = momentum * mean(measured, {0}) + (1 - momentum) * parameter(call, name, x, 1, 2);
    return ir::convert(call.sizes().conform(ir::reshape(moved, {x.size(1)}), running.shape()),
                       running.dtype());
  };
  if (!call.has("running_mean")) {
    return {};
  }
  return {advance("running_mean", average), advance("running_var", variance)};
}

/// What a norm over channels is measured on.
enum class Statistics : uint8_t { Running, OfBatch, OfInstance };

/// Batch norm and instance norm. The functional forms return the running statistics instead of writing them.
Results channel_norm(const Call& call, Statistics statistics, bool is_functional = false) {
  Value input = call.value("input");
  if (element_count(input.shape()) == 0 && call.node().outputs.size() == 1) {
    return input;  // The running statistics stay as they are.
  }
  require_rank("input", input.rank(), 2);
  const double epsilon = call.real(call.has("eps") ? "eps" : "epsilon");
  Normalized normalized;
  std::vector<Value> running;
  if (statistics == Statistics::Running) {
    normalized = with_running_statistics(call, input, epsilon);
    running = {call.value("running_mean"), call.value("running_var")};
  } else {
    std::vector<int> axes = axis_range(2, input.rank());
    if (statistics == Statistics::OfBatch) {
      axes.push_back(0);
    }
    normalized = standardize(ir::widen(input), axes, epsilon);
    normalized.value = ir::convert(affine(call, normalized.value, 1, 2), input.dtype());
    const double momentum = call.real(call.has("momentum") ? "momentum" : "exponential_average_factor");
    running = advanced_statistics(call, ir::widen(input), axes, momentum);
    if (!running.empty() && !is_functional) {
      call.tensor("running_mean").write(running[0]);
      call.tensor("running_var").write(running[1]);
    }
  }

  std::vector<Value> results = with_statistics(call, normalized, {input.size(1)});
  if (call.node().outputs.size() > results.size() + (is_functional ? running.size() : 0)) {
    results.push_back(ir::constant(0.0, DType::UInt8, {0}));  // cuDNN's reserve, which only a backward reads.
  }
  for (const Value& statistic : is_functional ? running : std::vector<Value>()) {
    // Export takes those of a half type for float32, and casts them back itself.
    results.push_back(ir::convert(statistic, call.result_record(results.size()).dtype));
  }
  return results;
}

Statistics batch_statistics(const Call& call) {
  return call.flag("training") ? Statistics::OfBatch : Statistics::Running;
}

/// v * g / norm(v), where the norm is over all axes but "dim". A "dim" of -1 leaves out none.
std::vector<Value> weight_norm(const Call& call) {
  const Value direction = call.value("v");
  const Value v = ir::widen(direction);
  std::vector<int> axes = axis_range(0, v.rank());
  if (call.integer("dim", 0) != -1 || call.node().outputs.size() > 1) {
    std::erase(axes, call.axis("dim", v.rank(), 0));
  }
  const Value norm = sqrt(sum(v * v, axes));
  const Value length = call.sizes().align(ir::convert(call.value("g"), v.dtype()), v.shape());
  std::vector<Value> results{ir::convert(v * (length / norm), direction.dtype())};
  if (call.node().outputs.size() > 1) {
    results.push_back(ir::convert(norm, call.result_record(1).dtype));
  }
  return results;
}

}  // namespace

void define_normalizations(Operators& ops) {
  ops.define({"layer_norm", "native_layer_norm"}, layer_norm);
  ops.define({"rms_norm", "_fused_rms_norm"}, rms_norm);
  ops.define({"group_norm", "native_group_norm"}, group_norm);
  ops.define({"_weight_norm", "_weight_norm_interface"}, weight_norm);

  using enum Statistics;
  ops.define({"batch_norm", "native_batch_norm", "_native_batch_norm_legit",
              "_native_batch_norm_legit.no_stats", "cudnn_batch_norm"},
             [](const Call& call) { return channel_norm(call, batch_statistics(call)); });
  ops.define({"_native_batch_norm_legit_no_training", "_batch_norm_no_update"},
             [](const Call& call) { return channel_norm(call, Running); });
  ops.define({"_batch_norm_with_update"}, [](const Call& call) { return channel_norm(call, OfBatch); });
  ops.define({"_native_batch_norm_legit_functional"}, [](const Call& call) {
    return channel_norm(call, batch_statistics(call), /*is_functional=*/true);
  });
  ops.define({"_batch_norm_with_update_functional"},
             [](const Call& call) { return channel_norm(call, OfBatch, /*is_functional=*/true); });
  ops.define({"instance_norm"}, [](const Call& call) {
    return channel_norm(call, call.flag("use_input_stats") ? OfInstance : Running);
  });
}

}  // namespace castiron::aten
