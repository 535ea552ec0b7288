#include "compiler/stages.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/lifetimes.h"
#include "ir/builder.h"
#include "ir/index_analysis.h"

namespace castiron {
namespace {

using ir::Value;

/// A stage, while later ones may still ask for its nodes.
struct Draft {
  /// What it leaves in variables.
  std::vector<std::pair<Value, int>> results;
  std::vector<ir::Write> writes;
  /// Variables that are other names for what is in memory once it has run.
  std::vector<script::Borrow> borrows;
  /// The variables of its own nodes that later stages read, and of earlier stages' nodes that it reads.
  std::unordered_map<const ir::Node*, int> exports;
  std::unordered_map<const ir::Node*, int> imports;
};

/// The stage that has computed each node, among those that are sure to have run at some point of the script.
using Owners = std::unordered_map<const ir::Node*, int>;

script::Variable variable_like(int id, const Value& value) {
  return {id, value.dtype(), value.shape()};
}

/// `graph`, with each node in `imports` replaced by its variable.
ir::Graph reading_imports(ir::Graph graph, const std::unordered_map<const ir::Node*, int>& imports) {
  std::unordered_map<const ir::Node*, Value> rebuilt;
  std::vector<Value> pending = ir::results_of(graph);
  while (!pending.empty()) {
    const Value node = pending.back();
    if (const auto import = imports.find(node.node()); import != imports.end()) {
      rebuilt.try_emplace(node.node(),
                          ir::source({Space::Input, import->second}, node.dtype(), node.shape()));
    }
    if (rebuilt.contains(node.node())) {
      pending.pop_back();
      continue;
    }
    std::vector<Value> inputs;
    for (const Value& input : node->inputs) {
      if (const auto done = rebuilt.find(input.node()); done != rebuilt.end()) {
        inputs.push_back(done->second);
      } else {
        pending.push_back(input);
      }
    }
    if (inputs.size() == node->inputs.size()) {
      const Value copy = inputs == node->inputs ? node : ir::rebuild(node, std::move(inputs));
      ir::set_origin(copy, node->origin);
      rebuilt.emplace(node.node(), copy);
    }
  }
  for (Value& output : graph.outputs) {
    output = rebuilt.at(output.node());
  }
  for (ir::Write& write : graph.writes) {
    write.value = rebuilt.at(write.value.node());
  }
  return graph;
}

class Cutter {
 public:
  Cutter(const ir::Graph& graph, const RecordedScript& recorded)
      : graph_(graph),
        recorded_(recorded),
        drafts_(recorded.requests.size() + 1),
        variables_(recorded.variable_count) {}

  StagedProgram run(size_t output_count) && {
    Owners owners;
    distribute(recorded_.block, owners);

    const auto last = static_cast<int>(drafts_.size()) - 1;
    ir::Graph ending = graph_;
    ending.outputs.resize(output_count);
    claim(ir::results_of(ending), last, owners);
    std::erase_if(ending.writes, [&](const ir::Write& write) { return write_early(write, owners); });

    result_.last = reading_imports(ending, drafts_[last].imports);
    result_.script = emit(recorded_.block);
    mark_last_uses(result_);
    return std::move(result_);
  }

 private:
  void distribute(const script::Block& block, Owners& owners) {
    for (const script::Instruction& instruction : block) {
      if (const auto* compute = std::get_if<script::Compute>(&instruction.action)) {
        for (const Request& request : recorded_.requests[compute->stage]) {
          serve(request, compute->stage, owners);
        }
      }
      for (const script::Block* inner : script::blocks_in(instruction)) {
        Owners inner_owners = owners;
        distribute(*inner, inner_owners);
      }
    }
  }

  void serve(const Request& request, int stage, Owners& owners) {
    const Value& value = graph_.outputs[request.output];
    claim({value}, stage, owners);
    if (!request.variable) {
      return;
    }
    const std::optional<Buffer> home = request.will_be_written ? std::nullopt : home_of(value, owners);
    if (home) {
      drafts_[stage].borrows.push_back({variable_like(*request.variable, value), *home});
    } else {
      drafts_[stage].results.emplace_back(value, *request.variable);
    }
  }

  /// A buffer that holds just the elements of `value`, and will go on holding them.
  std::optional<Buffer> home_of(const Value& value, const Owners& owners) {
    const Value base = ir::without_reshape(value);
    if (const auto* source = base.as<ir::Source>()) {
      const bool changes = std::ranges::count(graph_.writes, source->buffer, &ir::Write::target) > 0;
      return changes ? std::nullopt : std::optional(source->buffer);
    }
    const auto owner = owners.find(base.node());
    return owner != owners.end() ? std::optional(Buffer{Space::Input, export_from(owner->second, base)})
                                 : std::nullopt;
  }

  /// Gives `stage` the nodes behind `pending` that no stage has yet. Views and constants belong to none,
  /// since they cost nothing to repeat.
  void claim(std::vector<Value> pending, int stage, Owners& owners) {
    std::unordered_set<const ir::Node*> seen;
    while (!pending.empty()) {
      const Value node = std::move(pending.back());
      pending.pop_back();
      if (const auto owner = owners.find(node.node()); owner != owners.end()) {
        if (owner->second != stage) {
          drafts_[stage].imports.emplace(node.node(), export_from(owner->second, node));
        }
        continue;
      }
      if (!seen.insert(node.node()).second) {
        continue;
      }
      if (const auto* source = node.as<ir::Source>()) {
        last_readers_[source->buffer] = stage;
      } else if (!ir::is_free(node)) {
        owners.emplace(node.node(), stage);
      }
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
  }

  int export_from(int stage, const Value& node) {
    Draft& draft = drafts_[stage];
    const auto [entry, is_new] = draft.exports.emplace(node.node(), variables_);
    if (is_new) {
      draft.results.emplace_back(node, variables_++);
    }
    return entry->second;
  }

  /// Has an earlier stage compute a buffer's new contents straight into it, where later stages then find
  /// them.
  bool write_early(const ir::Write& write, const Owners& owners) {
    const Value base = ir::without_reshape(write.value);
    const auto owner = owners.find(base.node());
    if (owner == owners.end() || last_readers_[write.target] > owner->second) {
      return false;
    }
    Draft& draft = drafts_[owner->second];
    const auto exported = draft.exports.find(base.node());
    if (exported == draft.exports.end()) {
      return false;
    }
    const int variable = exported->second;
    draft.exports.erase(exported);
    std::erase(draft.results, std::pair(base, variable));
    draft.writes.push_back(write);
    draft.borrows.insert(draft.borrows.begin(), {variable_like(variable, base), write.target});
    return true;
  }

  script::Block emit(const script::Block& recorded) {
    script::Block block;
    for (script::Instruction instruction : recorded) {
      if (const auto* compute = std::get_if<script::Compute>(&instruction.action)) {
        emit_stage(drafts_[compute->stage], instruction.label, block);
        continue;
      }
      if (auto* branch = std::get_if<script::Branch>(&instruction.action)) {
        branch->if_true = emit(branch->if_true);
        branch->if_false = emit(branch->if_false);
      } else if (auto* loop = std::get_if<script::Loop>(&instruction.action)) {
        loop->test = emit(loop->test);
        loop->body = emit(loop->body);
      }
      block.push_back(std::move(instruction));
    }
    return block;
  }

  void emit_stage(const Draft& draft, const std::string& label, script::Block& block) {
    if (!draft.results.empty() || !draft.writes.empty()) {
      StageGraph stage{.graph = {.outputs = {}, .writes = draft.writes}};
      for (const auto& [value, variable] : draft.results) {
        stage.graph.outputs.push_back(value);
        stage.outputs.push_back(variable_like(variable, value));
      }
      stage.graph = reading_imports(stage.graph, draft.imports);
      block.push_back({label, script::Compute{static_cast<int>(result_.stages.size())}});
      result_.stages.push_back(std::move(stage));
    }
    for (const script::Borrow& borrow : draft.borrows) {
      block.push_back({label, borrow});
    }
  }

  const ir::Graph& graph_;
  const RecordedScript& recorded_;
  /// By the recorded stage numbers, which follow the script's order, and then the program's last stage.
  std::vector<Draft> drafts_;
  int variables_;
  std::map<Buffer, int> last_readers_;
  StagedProgram result_;
};

}  // namespace

StagedProgram cut_into_stages(const ir::Graph& graph, size_t output_count, const RecordedScript& recorded) {
  if (recorded.block.empty()) {
    return {.script = {}, .stages = {}, .last = graph};
  }
  return Cutter(graph, recorded).run(output_count);
}

}  // namespace castiron
