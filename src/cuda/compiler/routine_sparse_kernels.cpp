// Instantiates the sm_90 kernels of sparse attention. src/cuda/kernels/sparse_backward_sm90.cuh explains the
// three that give the gradients.
#include <algorithm>

#include "base/error.h"
#include "cuda/compiler/routine_sm90.h"
#include "ir/builder.h"

namespace castiron::cuda {
namespace {

using ir::Value;

constexpr int kWidestValues = 512;
constexpr int kMostHeads = 2 * kWarpgroupRows;

/// `values` is any operand that is as wide as the values.
bool fits(const Value& result, const Value& values) {
  const Value& q = ir::input_named(result, "q");
  return is_half(q.dtype()) && has_width(values, 2 * kPanelWidth, kWidestValues) &&
         has_width(ir::input_named(result, "kv"), kPanelWidth, width_of(values) + kPanelWidth) &&
         provably_less(0, ir::input_named(result, "keys").size(1));
}

Expr head_tiles(const Value& q) {
  return ceil_div(q.size(1), kWarpgroupRows);
}

std::vector<ir::RoutineInput> inputs_named(const Value& result, const std::vector<std::string>& names) {
  std::vector<ir::RoutineInput> inputs;
  for (const std::string& name : names) {
    inputs.push_back({name, ir::input_named(result, name)});
  }
  return inputs;
}

/// The results of the routine for the queries, and then the factors.
std::vector<Value> slot_gradients(const Value& result) {
  constexpr int kFragmentsInTile = kWarpgroupRows / kRowsOfWarp;
  const Value& q = ir::input_named(result, "q");
  const Expr& slots = ir::input_named(result, "keys").size(1);
  const Shape factors{q.size(0), ceil_div(slots, kWarpgroupRows) * kFragmentsInTile, 2,
                      head_tiles(q) * kFragmentsInTile, kRowsOfWarp * kRowsOfWarp};
  ir::RoutineCall call = ir::call_of(result);
  call.header = "";
  call.name = "slot_gradients";
  call.results.push_back({"factors", q.dtype(), factors});
  return ir::call_routine(call, inputs_named(result, call.input_names));
}

/// In rounds, each with terms of about the size of q and grad_out together.
Value key_gradients(const Value& result) {
  constexpr int64_t kMostRounds = 16;
  const Value& q = ir::input_named(result, "q");
  const Expr& slots = ir::input_named(result, "keys").size(1);
  const int64_t rounds =
      std::min(range_of(ceil_div(slots, head_tiles(q) * (2 * kWarpgroupRows))).upper, kMostRounds);
  const Shape terms_shape{ceil_div(q.size(0), rounds), slots, q.size(2)};
  const Value& means = ir::input_named(result, "means");  // It comes from slot_gradients by now.
  const Value factors = ir::sibling_of(means, static_cast<int>(ir::call_of(means).results.size()) - 1);

  Value sums = ir::constant(0.0, DType::Float32);
  for (int64_t round = 0; round < rounds; ++round) {
    // In memory, so that all rounds share their kernels.
    const Value first_query = ir::iota(terms_shape[0] * round, {1});
    std::vector<ir::RoutineInput> inputs = inputs_named(means, {"q", "grad_out", "slot_counts"});
    inputs.insert(inputs.end(), {{"factors", factors}, {"first_query", first_query}});
    const Value terms = ir::call_routine({.header = "",
                                          .name = "slot_terms",
                                          .results = {{"terms", q.dtype(), terms_shape}},
                                          .items = 0,
                                          .operations = element_count(terms_shape) * q.size(1) * 4},
                                         inputs)
                            .front();

    // Inputs are scheduled in order, so the earlier rounds are over before these terms take memory.
    inputs = inputs_named(result, {"starts", "slots"});
    inputs.insert(inputs.end(), {{"earlier", sums}, {"terms", terms}, {"first_query", first_query}});
    const DType dtype = round + 1 == rounds ? result.dtype() : DType::Float32;
    sums = ir::call_routine({.header = "",
                             .name = "add_terms",
                             .results = {{"sums", dtype, result.shape()}},
                             .items = 0,
                             .operations = element_count(terms_shape)},
                            inputs)
               .front();
  }
  return sums;
}

}  // namespace

Value recast_sparse_gradients(const Value& result) {
  const std::string& name = ir::call_of(result).name;
  const bool is_of_queries = name == "sparse_attention_query_gradients";
  if (!is_of_queries && name != "sparse_attention_key_gradients") {
    return result;
  }
  const Expr& heads = ir::input_named(result, "q").size(1);
  if (!fits(result, ir::input_named(result, "grad_out")) ||
      heads.constant().value_or(kMostHeads + 1) > kMostHeads) {
    return result;
  }
  return is_of_queries ? slot_gradients(result).at(result.as<ir::Routine>()->result) : key_gradients(result);
}

std::optional<KernelFrame> sparse_attention_kernel(RoutineText& routine) {
  const Value& q = routine.operand("q");
  const Value& out = routine.operand("out");
  if (!fits(out, out)) {
    return std::nullopt;
  }
  WarpgroupFrame frame(routine, "sparse_attention_sm90.cuh", q.dtype());
  frame.pass_rows("q", q.shape(), kWarpgroupRows);
  return frame.finish("sparse_attention_on_warpgroups", {kWarpgroupRows, width_of(out) / 2},
                      min(q.size(0) * head_tiles(q), frame.most_blocks()));
}

std::optional<KernelFrame> slot_gradients_kernel(RoutineText& routine) {
  constexpr int kSlots = 32;
  const Value& q = routine.operand("q");
  const Value& grad_out = routine.operand("grad_out");
  WarpgroupFrame frame(routine, "sparse_backward_sm90.cuh", q.dtype());
  frame.pass_rows("q", q.shape(), kWarpgroupRows);
  frame.pass_rows("grad_out", grad_out.shape(), kWarpgroupRows);
  return frame.finish("slot_gradients", {kSlots, kPanelWidth, width_of(grad_out) / 2},
                      min(q.size(0) * head_tiles(q), frame.most_blocks()));
}

std::optional<KernelFrame> slot_terms_kernel(RoutineText& routine) {
  constexpr int kTileElements = 256 * kWarpgroupRows;
  const Value& q = routine.operand("q");
  const Value& terms = routine.operand("terms");
  const int heads = static_cast<int>(head_tiles(q).offset()) * kWarpgroupRows;
  const int columns = kTileElements / heads;

  WarpgroupFrame frame(routine, "sparse_terms_sm90.cuh", q.dtype());
  frame.share_multiprocessor(kWarpgroupThreads);
  frame.pass_map(routine.view_of("q"), {1, heads, kPanelWidth});
  frame.pass_map(routine.view_of("grad_out"), {1, heads, kPanelWidth});
  frame.pass_rows("terms", terms.shape(), kRowsOfWarp);
  return frame.finish(fmt::format("slot_terms<{}, {}>", heads, columns), {columns},
                      terms.size(0) * ceil_div(terms.size(2), columns));
}

std::optional<KernelFrame> add_terms_kernel(RoutineText& routine) {
  constexpr int kLanes = 8;
  KernelFrame frame;
  frame.header = "sparse_terms_sm90.cuh";
  frame.statements = "add_terms(call);\n";
  frame.threads = kWarpgroupThreads;
  frame.blocks = ceil_div(element_count(routine.operand("sums").shape()), frame.threads * kLanes);
  return frame;
}

}  // namespace castiron::cuda
