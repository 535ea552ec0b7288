#include "compiler/lifetimes.h"

#include <map>

#include "base/overloaded.h"

namespace castiron {
namespace {

using Use = std::function<void(int variable)>;

void visit_variables(const ir::Graph& graph, const Use& use) {
  for (const ir::Value& node : ir::sorted_nodes(graph)) {
    const auto* source = node.as<ir::Source>();
    if (source != nullptr && source->buffer.space == Space::Input) {
      use(source->buffer.index);
    }
  }
  for (const ir::Write& write : graph.writes) {
    if (write.target.space == Space::Input) {
      use(write.target.index);
    }
  }
}

void visit_variables(const script::Operand& operand, const Use& use) {
  if (const auto* tensor = std::get_if<script::Operand::Tensor>(&operand.value)) {
    use(tensor->variable);
  } else if (const auto* list = std::get_if<std::vector<script::Operand>>(&operand.value)) {
    for (const script::Operand& element : *list) {
      visit_variables(element, use);
    }
  }
}

void visit_variables(const script::Action& action, const std::vector<StageGraph>& stages, const Use& use) {
  const auto visit = Overloaded{
      [&](const script::Compute& compute) {
        visit_variables(stages[compute.stage].graph, use);
        for (const script::Variable& output : stages[compute.stage].outputs) {
          use(output.id);
        }
      },
      [&](const script::Borrow& borrow) {
        use(borrow.variable.id);
        if (borrow.buffer.space == Space::Input) {
          use(borrow.buffer.index);
        }
      },
      [&](const script::Allocate& allocate) { use(allocate.variable.id); },
      [&](const script::CopyRow& copy) {
        use(copy.from);
        use(copy.to);
      },
      [&](const script::ReadSize& read) { use(read.variable); },
      [&](const script::DrawSeed& draw) { use(draw.variable); },
      [&](const script::Assign& assign) {
        for (const script::Assign::Tensor& move : assign.tensors) {
          use(move.from);
          use(move.to);
        }
      },
      [&](const script::CallHost& call) {
        for (const script::CallHost::Argument& argument : call.arguments) {
          visit_variables(argument.operand, use);
        }
        for (const script::CallHost::Result& result : call.results) {
          if (result.variable) {
            use(result.variable->id);
          }
        }
      },
      [](const Guard&) {},
      [](const script::Branch&) {},
      [](const script::Loop&) {},
  };
  std::visit(visit, action);
}

}  // namespace

void mark_last_uses(StagedProgram& program) {
  std::map<int, script::Instruction*> last_users;
  for (script::Instruction& outermost : program.script) {
    const Use use = [&](int variable) { last_users[variable] = &outermost; };
    script::for_each_instruction({outermost}, [&](const script::Instruction& instruction) {
      visit_variables(instruction.action, program.stages, use);
    });
  }
  visit_variables(program.last, [&](int variable) { last_users.erase(variable); });
  for (const auto& [variable, user] : last_users) {
    user->last_uses.push_back(variable);
  }
}

}  // namespace castiron
