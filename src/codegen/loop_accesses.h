// How a loop moves through memory, for choosing how to run it.
#pragma once

#include <vector>

#include "codegen/loop_nest.h"

namespace castiron {

/// What computes one element of the group. The functions below take such instructions.
std::vector<Instruction> one_element(const Group& group, const LoopNest& nest, const Schedule& schedule);
std::vector<Instruction> loads_of(const Group& group, const LoopNest& nest, const Schedule& schedule);

bool varies_along_row(const Instruction& instruction);

/// Whether neighbours in memory lie in neighbouring rows, while those of a row are far apart.
bool is_transposed(const Instruction& load, const Schedule& schedule);

/// Whether the group gives one value for each row, and its rows are columns in memory.
bool reduces_columns(const Group& group, const Schedule& schedule);

/// How many of those lie side by side: the size of the last axis that picks a row.
Expr neighbouring_rows(const Group& group);

}  // namespace castiron
