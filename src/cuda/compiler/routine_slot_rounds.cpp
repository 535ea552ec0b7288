// Gives the gradients of sparse attention and of the indexer in the rounds of
// src/cuda/kernels/slot_terms.cuh.
#include "cuda/compiler/routine_slot_rounds.h"

#include <algorithm>

#include "cuda/compiler/cuda_generator.h"
#include "ir/builder.h"

namespace castiron::cuda {
namespace {

using ir::Value;

struct Rounds {
  int64_t count;
  Expr queries;  ///< In each. The last ones may have fewer.
};

/// A round's terms take about twice the memory of q. Its queries give all multiprocessors as much to do.
Rounds rounds_for(const Expr& queries, const Expr& slots, int tile_heads) {
  constexpr int64_t kMostRounds = 16;
  const int64_t most = std::min(range_of(ceil_div(slots, 2 * tile_heads)).upper, kMostRounds);
  const Expr in_round = ceil_div(queries, most * kMultiprocessors) * kMultiprocessors;
  const int64_t needed = range_of(ceil_div(queries, max(in_round, 1))).upper;
  return {std::clamp<int64_t>(needed, 1, most), min(in_round, queries)};
}

/// Those that both routines have.
std::vector<ir::RoutineInput> shared_inputs(const Value& result) {
  std::vector<ir::RoutineInput> inputs = ir::inputs_of(result);
  std::erase_if(inputs, [](const ir::RoutineInput& input) { return input.name == "means"; });
  return inputs;
}

Value add_terms(const Value& result, const Value& earlier, const Value& terms, const Value& first_query,
                DType dtype, const Shape& shape) {
  return ir::call_routine({.header = "",
                           .name = "add_terms",
                           .results = {{"sums", dtype, shape}},
                           .items = 0,
                           .operations = element_count(terms.shape())},
                          {{"starts", ir::input_named(result, "starts")},
                           {"slots", ir::input_named(result, "slots")},
                           {"earlier", earlier},
                           {"terms", terms},
                           {"first_query", first_query}})
      .front();
}

}  // namespace

// Each result is recast by itself. The rounds come out equal, and are merged as common subexpressions.
Value in_slot_rounds(const Value& result, const SlotKernel& kernel) {
  const Value& q = ir::input_named(result, "q");
  const Value& keys = ir::input_named(result, kernel.keys);
  const Expr& slots = ir::input_named(result, "keys").size(1);
  const Rounds rounds = rounds_for(q.size(0), slots, kernel.tile_heads);
  const Shape terms_shape{rounds.queries, slots, ceil_div(q.size(1), kernel.tile_heads), q.size(2)};
  ir::RoutineCall call{.header = "",
                       .name = kernel.routine,
                       .results = {{"grad_q", q.dtype(), q.shape()},
                                   {kernel.per_head, DType::Float32, {rounds.queries, q.size(1)}},
                                   {"terms", q.dtype(), terms_shape}},
                       .options = ir::call_of(result).options,
                       .items = 0,
                       .operations = element_count(terms_shape) * kernel.tile_heads * kernel.products * 2};

  Value grad_q;
  std::vector<Value> per_head;
  Value sums = ir::constant(0.0, DType::Float32);
  for (int64_t round = 0; round < rounds.count; ++round) {
    // In memory, so that all rounds share their kernels.
    const Value first_query = ir::iota(rounds.queries * round, {1});
    std::vector<ir::RoutineInput> inputs = shared_inputs(result);
    inputs.push_back({"first_query", first_query});
    call.continues = round > 0;
    if (call.continues) {
      // With the sums as an input, the last round's terms are gone before these take memory.
      inputs.insert(inputs.begin(), {{"", grad_q}, {"", sums}});
    }
    const std::vector<Value> results = ir::call_routine(call, inputs);
    grad_q = results[0];
    per_head.push_back(results[1]);
    const DType dtype = round + 1 == rounds.count ? keys.dtype() : DType::Float32;
    sums = add_terms(result, sums, results[2], first_query, dtype, keys.shape());
  }

  const std::string& wanted = ir::call_of(result).results[result.as<ir::Routine>()->result].name;
  if (wanted == kernel.per_head) {
    return ir::slice(ir::concat(per_head, 0), 0, 0, q.size(0));
  }
  return wanted == "grad_q" ? grad_q : sums;
}

Expr head_tiles_of_round(const RoutineText& routine) {
  const ir::Value& terms = routine.operand("terms");
  return terms.size(0) * terms.size(2);
}

std::optional<KernelFrame> add_terms_kernel(RoutineText& routine) {
  constexpr int kLaneTerms = 8;
  const Expr threads = floor_div(element_count(routine.operand("sums").shape()), kLaneTerms);
  return frame_on_warps("slot_terms.cuh", "add_terms", ceil_div(threads, kBlockThreads), 0);
}

}  // namespace castiron::cuda
