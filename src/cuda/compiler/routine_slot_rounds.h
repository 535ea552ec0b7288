// Replaces the two routines that give the gradients of q and of the keys that its slots name.
#pragma once

#include <string>

#include "cuda/compiler/routine_kernel.h"

namespace castiron::cuda {

/// The kernel that gives a round's part of grad_q, a number for each head, and the terms.
struct SlotKernel {
  std::string routine;
  std::string keys;      ///< The input whose rows the slots name.
  std::string per_head;  ///< The second result of the routine for the queries.
  int tile_heads;
  int products;  ///< How many it takes for each head and slot.
};

/// Stands for a result of either routine.
ir::Value in_slot_rounds(const ir::Value& result, const SlotKernel& kernel);

Expr head_tiles_of_round(const RoutineText& routine);

}  // namespace castiron::cuda
