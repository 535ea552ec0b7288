#include "cuda/compiler/woven_accesses.h"

#include <algorithm>
#include <set>

#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {
namespace {

using Kind = Instruction::Kind;

// A store's further operands are positions that data decides. Only a load may have those, if its lanes agree.
bool is_plain_access(const Body& body, const Instruction& access) {
  const auto differs_by_lane = [&](int id) { return body.instructions[id].variables[kLane]; };
  return access.kind == Kind::Store
             ? access.operands.size() == 1
             : access.kind == Kind::Load && std::ranges::none_of(access.operands, differs_by_lane);
}

bool are_woven(const Instruction& first, const Instruction& second, int lanes) {
  if (second.kind != first.kind || second.buffer != first.buffer) {
    return false;
  }
  const Expr start = with_variable(first.index, kLane, 0);
  std::set<int64_t> places;
  for (int lane = 0; lane < lanes; ++lane) {
    for (const Instruction* access : {&first, &second}) {
      places.insert((with_variable(access->index, kLane, lane) - start).constant().value_or(-1));
    }
  }
  const int length = 2 * lanes;
  return std::ssize(places) == length && *places.begin() == 0 && *places.rbegin() == length - 1 &&
         provably_divisible(start, length);
}

}  // namespace

std::vector<Woven> woven_accesses(const Body& body, int lanes) {
  std::vector<int> candidates;
  for (int id = 0; id < std::ssize(body.instructions); ++id) {
    const Instruction& access = body.instructions[id];
    if (is_plain_access(body, access) && access.variables[kLane] &&
        coefficient_of(access.index, kLane) != 1) {
      candidates.push_back(id);
    }
  }

  std::vector<Woven> woven;
  std::set<int> taken;
  for (const int first : candidates) {
    for (const int second : candidates) {
      if (!taken.contains(first) && !taken.contains(second) &&
          are_woven(body.instructions[first], body.instructions[second], lanes)) {
        woven.push_back({{first, second}, with_variable(body.instructions[first].index, kLane, 0)});
        taken.insert({first, second});
      }
    }
  }
  return woven;
}

Expr with_variable(const Expr& index, int variable, int64_t value) {
  return substitute(index, [&](const Atom& symbol) {
    const bool is_it = symbol.kind == Atom::Kind::Variable && symbol.id == variable;
    return is_it ? std::optional<Expr>(value) : std::nullopt;
  });
}

}  // namespace castiron::cuda
