#include "codegen/loop_accesses.h"

#include <algorithm>

#include "base/switches.h"
#include "ir/typical_step.h"

namespace castiron {
namespace {

constexpr int kRow = 0;
constexpr int kColumn = 1;

}  // namespace

std::vector<Instruction> one_element(const Group& group, const LoopNest& nest, const Schedule& schedule) {
  const Point point =
      nest.point(group, Expr::variable(kRow, nest.rows), Expr::variable(kColumn, nest.columns));
  return lower_group(group, schedule, point).instructions;
}

std::vector<Instruction> loads_of(const Group& group, const LoopNest& nest, const Schedule& schedule) {
  std::vector<Instruction> loads = one_element(group, nest, schedule);
  std::erase_if(loads, [](const Instruction& each) { return each.kind != Instruction::Kind::Load; });
  return loads;
}

bool varies_along_row(const Instruction& instruction) {
  return instruction.variables[kColumn];
}

bool is_transposed(const Instruction& load, const Schedule& schedule) {
  return ir::typical_step(load.index, kRow, schedule.typical_sizes) == 1 &&
         ir::typical_step(load.index, kColumn, schedule.typical_sizes) > 1;
}

bool reduces_columns(const Group& group, const Schedule& schedule) {
  if (!group.rows || element_count(std::span(group.value.shape()).subspan(group.rows->rank)) != 1 ||
      !enabled("column-reductions")) {
    return false;
  }
  const std::vector<Instruction> loads = loads_of(group, choose_loop_nest(group, schedule), schedule);
  const auto transposed =
      std::ranges::count_if(loads, [&](const Instruction& load) { return is_transposed(load, schedule); });
  return transposed > 0 && 2 * transposed >= std::ranges::count_if(loads, varies_along_row);
}

Expr neighbouring_rows(const Group& group) {
  const auto axes = std::span(group.value.shape()).first(group.rows.value().rank);
  const auto found = std::find_if(axes.rbegin(), axes.rend(), [](const Expr& size) { return size != 1; });
  return found != axes.rend() ? *found : 1;
}

}  // namespace castiron
