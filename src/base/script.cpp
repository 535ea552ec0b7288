#include "base/script.h"

namespace castiron::script {

std::vector<const Block*> blocks_in(const Instruction& instruction) {
  if (const auto* branch = std::get_if<Branch>(&instruction.action)) {
    return {&branch->if_true, &branch->if_false};
  }
  if (const auto* loop = std::get_if<Loop>(&instruction.action)) {
    return {&loop->test, &loop->body};
  }
  return {};
}

void for_each_instruction(const Block& block, const std::function<void(const Instruction&)>& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    for (const Block* inner : blocks_in(instruction)) {
      for_each_instruction(*inner, visit);
    }
  }
}

}  // namespace castiron::script
