// The second and third kernels of sparse_backward_sm90.cuh. They run for a few queries at a time, from
// `first_query` on, so that the terms take little memory.
#pragma once

#include "cuda/kernels/routine_sm90.cuh"

/// A block of one warpgroup takes kColumns of all the terms of one query. kHeads is padded to 64.
/// `q` and `grad_out` are maps of [queries, heads, width], and `terms` of [queries, slots, 1, width].
template <int kHeads, int kColumns, class Call>
__forceinline__ void slot_terms(const Call& call, const TensorMap& q, const TensorMap& grad_out,
                                HeadsMap terms) {
  using Element = typename decltype(Call::q)::Element;
  constexpr int kWidth = decltype(Call::q)::kWidth;
  constexpr int kColumnTiles = divide_rounding_up(kWidth, kColumns);
  using Rows = HeadQueue<kHeads, kColumns, 1>;
  using Writer = RowWriter<Element, kWidth>;
  struct Memory {
    char rows[2][Rows::kBytes];
    char staging[kWarpgroupWarps][Writer::kBytes];
    char barriers[Rows::kBarrierBytes];
  };

  Memory& memory = shared_memory<Memory, kSharedBytesOfTwoBlocks>();
  const Rows rows[2] = {{{shared_address(memory.rows[0]), shared_address(memory.barriers)}},
                        {{shared_address(memory.rows[1]), shared_address(memory.barriers)}}};
  const int warp = uniform_warp();
  if (warp == 0) {
    rows[0].initialize(1);
  }
  __syncthreads();
  wait_for_previous_kernel();

  const auto own_query = static_cast<int>(blockIdx.x / kColumnTiles);
  const auto query = static_cast<int>(call.first_query.at(0) + own_query);
  const int first_column = blockIdx.x % kColumnTiles * kColumns;
  if (query >= call.q.sizes[0]) {
    return;
  }
  if (threadIdx.x == 0) {
    rows[0].filled().arrive_and_expect(2 * Rows::kBytes);
#pragma unroll
    for (int panel = 0; panel < panels_for(kColumns); ++panel) {
      const int column = first_column + panel * kPanelColumns;
      copy_box(rows[0].tile() + panel * Rows::kPanelBytes, q, column, 0, query, rows[0].filled());
      copy_box(rows[1].tile() + panel * Rows::kPanelBytes, grad_out, column, 0, query, rows[0].filled());
    }
  }

  UInt32 factors[2][kHeads / 4];
  const auto load_factors = [&](int slot) {
    const auto* first = reinterpret_cast<const uint4*>(call.factors.address(query, slot / kWarpRows + warp));
#pragma unroll
    for (int i = 0; i < 2 * kHeads / 16; ++i) {
      const uint4 fragments = first[i * kWarpSize + team_lane()];
      UInt32* own = factors[i / (kHeads / 16)] + i % (kHeads / 16) * 4;
      own[0] = fragments.x;
      own[1] = fragments.y;
      own[2] = fragments.z;
      own[3] = fragments.w;
    }
  };
  load_factors(0);
  const int slots = __shfl_sync(kWholeWarp, call.slot_counts.at(query), 0);
  const Writer writer{shared_address(memory.staging[warp])};
  rows[0].wait();

#pragma unroll 1
  for (int slot = 0; slot < slots; slot += kWarpgroupRows) {
    float sums[kColumns / 2] = {};
    start_mixing<Element>(sums, factors[0], rows[0]);
    start_mixing<Element>(sums, factors[1], rows[1]);
    wait_for_wgmma<0>();
    hold_registers(sums);
    if (slot + kWarpgroupRows < slots) {
      load_factors(slot + kWarpgroupRows);
    }

#pragma unroll
    for (int column = 0; column < kColumns; column += Writer::kColumnsAtOnce) {
      Writer::wait_until_read();
#pragma unroll
      for (int staged = 0; staged < Writer::kColumnsAtOnce; staged += 16) {
        writer.stage(staged, sums + (column + staged) / 2, {1.0F, 1.0F});
      }
      writer.send(terms.map, {own_query, 0, slot + warp * kWarpRows}, first_column + column);
    }
  }
  Writer::wait_until_read();
}

/// A thread adds eight columns of one key's terms to the `earlier` sum. `starts` and `slots` are the inverse
/// of the keys.
template <class Call>
__forceinline__ void add_terms(const Call& call) {
  constexpr int kLanes = 8;
  constexpr int kAtOnce = 8;
  constexpr int kChunks = decltype(Call::terms)::kWidth / kLanes;
  using Terms = Vector<typename decltype(Call::terms)::Element, kLanes>;
  using Sum = typename decltype(Call::sums)::Element;

  const Int64 thread = Int64{blockIdx.x} * blockDim.x + threadIdx.x;
  const Int64 key = thread / kChunks;
  const int first_column = thread % kChunks * kLanes;
  wait_for_previous_kernel();
  if (key >= call.sums.sizes[0]) {
    return;
  }

  const Int64 first_slot = call.first_query.at(0) * call.terms.sizes[1];
  const Int64 end_slot = first_slot + call.terms.sizes[0] * call.terms.sizes[1];
  const Int64 end_use = call.starts.at(key + 1);
  Int64 use = first_above(call.slots, call.starts.at(key), end_use, first_slot - 1);

  float sums[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    sums[lane] = call.earlier.at(key, first_column + lane);
  }
  for (bool has_more = true; has_more; use += kAtOnce) {
    Terms terms[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Int64 slot = use + i < end_use ? call.slots.at(use + i) : end_slot;
      has_more = slot < end_slot;
      terms[i] = has_more ? Terms::load(call.terms.address(0, slot - first_slot, first_column)) : Terms{};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * kLanes; ++i) {
      sums[i % kLanes] += widen(terms[i / kLanes].elements[i % kLanes]);
    }
  }

  Vector<Sum, kLanes> stored;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    stored.elements[lane] = narrow<Sum>(sums[lane]);
  }
  stored.store(call.sums.address(key, first_column));
}
