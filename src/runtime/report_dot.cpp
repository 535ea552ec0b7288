#include <fmt/format.h>

#include <map>
#include <set>
#include <string>

#include "base/overloaded.h"
#include "base/printable.h"
#include "runtime/report.h"
#include "runtime/sizes.h"
#include "runtime/steps.h"

namespace castiron {
namespace {

using Nodes = std::set<int>;

/// Graphviz gives backslashes and HTML's entities a meaning in labels.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : printable(text)) {
    if (character == '"' || character == '\\') {
      result += '\\';
    }
    result += character == '&' ? "&amp;" : std::string(1, character);
  }
  return result;
}

class Drawing {
 public:
  explicit Drawing(const Program& program)
      : program_(program), sizes_(example_sizes(program.signature)), names_(symbol_names(program.signature)) {
    const Signature& signature = program.signature;
    for (int i = 0; i < std::ssize(signature.inputs); ++i) {
      variables_[i] = {add_tensor(signature.inputs[i], {})};
    }
    add_script(program.script);
    std::map<int, Nodes> outputs = add_plan(program.plans);
    for (int i = 0; i < std::ssize(signature.outputs); ++i) {
      add_tensor(signature.outputs[i], outputs[i]);
    }
  }

  std::string text() const {
    return fmt::format("digraph plan {{\nnode [shape=box, fontname=Helvetica];\n{}{}}}\n", nodes_, edges_);
  }

 private:
  int add_node(std::string_view title, std::string_view detail, std::string_view style,
               const Nodes& sources) {
    const int node = node_count_++;
    nodes_ += fmt::format("n{} [label=\"{}\\n{}\"{}];\n", node, escaped(title), escaped(detail), style);
    for (const int source : sources) {
      edges_ += fmt::format("n{} -> n{};\n", source, node);
    }
    return node;
  }

  int add_tensor(const TensorSpec& spec, const Nodes& sources) {
    const std::string type = fmt::format("{}{}", name_of(spec.dtype), to_string(spec.shape, names_));
    return add_node(spec.name, type, ", shape=ellipse", sources);
  }

  /// Returns the steps that write each output.
  std::map<int, Nodes> add_plan(const std::vector<Plan>& plans) {
    std::map<Buffer, Nodes> writers;
    for (const auto& [variable, sources] : variables_) {
      writers[{Space::Input, variable}] = sources;
    }
    // Several steps may each fill a part of a buffer. Once it has been read, a write starts a new value.
    std::set<Buffer> read;
    for (const Step& step : choose_plan(plans, sizes_).steps) {
      if (evaluate(step.condition, sizes_) == 0) {
        continue;
      }
      Nodes sources;
      for (const Buffer buffer : step.reads) {
        sources.insert(writers[buffer].begin(), writers[buffer].end());
        read.insert(buffer);
      }
      const int node = add_node(kind_of(program_, step), step.label, "", sources);
      for (const Buffer buffer : step.writes) {
        if (read.erase(buffer) != 0) {
          writers[buffer].clear();
        }
        writers[buffer].insert(node);
      }
    }
    std::map<int, Nodes> outputs;
    for (const auto& [buffer, steps] : writers) {
      if (buffer.space == Space::Output) {
        outputs[buffer.index] = steps;
      }
    }
    return outputs;
  }

  void add_stage(const Stage& stage) {
    std::map<int, Nodes> outputs = add_plan(stage.plans);
    for (int i = 0; i < std::ssize(stage.outputs); ++i) {
      variables_[stage.outputs[i].id] = outputs[i];
    }
  }

  void collect_sources(const script::Operand& operand, Nodes& sources) {
    if (const auto* tensor = std::get_if<script::Operand::Tensor>(&operand.value)) {
      sources.merge(Nodes(variables_[tensor->variable]));
    } else if (const auto* list = std::get_if<std::vector<script::Operand>>(&operand.value)) {
      for (const script::Operand& element : *list) {
        collect_sources(element, sources);
      }
    }
  }

  void add_host_call(const script::CallHost& call, std::string_view label) {
    Nodes sources;
    for (const script::CallHost::Argument& argument : call.arguments) {
      collect_sources(argument.operand, sources);
    }
    const int node = add_node(call.name, label, ", style=filled, fillcolor=orange", sources);
    for (const script::CallHost::Result& result : call.results) {
      if (result.variable) {
        variables_[result.variable->id] = {node};
      }
    }
  }

  void add_frame(std::string_view title, const script::Block& block) {
    nodes_ += fmt::format("subgraph cluster{} {{\nlabel=\"{}\";\n", frame_count_++, escaped(title));
    add_script(block);
    nodes_ += "}\n";
  }

  /// Either branch, or any iteration, may be what a variable comes from.
  void pass_on(int from, int to) { variables_[to].merge(Nodes(variables_[from])); }

  void add_script(const script::Block& block) {
    for (const script::Instruction& instruction : block) {
      const auto add = Overloaded{
          [&](const script::Compute& compute) { add_stage(program_.stages.at(compute.stage)); },
          [&](const script::CallHost& call) { add_host_call(call, instruction.label); },
          [&](const script::ReadSize& read) {
            add_node("wait for the device", names_.at(read.symbol), ", style=dashed",
                     variables_[read.variable]);
          },
          [&](const script::Borrow& loan) {
            if (loan.buffer.space == Space::Input) {
              pass_on(loan.buffer.index, loan.variable.id);
            }
          },
          [&](const script::CopyRow& copy) { pass_on(copy.from, copy.to); },
          [&](const script::Assign& assign) {
            for (const script::Assign::Tensor& move : assign.tensors) {
              pass_on(move.from, move.to);
            }
          },
          [&](const script::Branch& branch) {
            add_frame("if " + to_string(branch.condition, names_), branch.if_true);
            add_frame("else", branch.if_false);
          },
          [&](const script::Loop& loop) {
            add_frame("loop", loop.test);
            add_frame("while " + to_string(loop.condition, names_), loop.body);
          },
          [](const auto&) {},
      };
      std::visit(add, instruction.action);
    }
  }

  const Program& program_;
  std::vector<int64_t> sizes_;
  std::vector<std::string> names_;
  /// The nodes that each of the script's variables comes from.
  std::map<int, Nodes> variables_;
  int node_count_ = 0;
  int frame_count_ = 0;
  std::string nodes_;
  std::string edges_;  ///< Apart, since an edge inside a frame would pull its source in.
};

}  // namespace

std::string report_dot(const Program& program) {
  return Drawing(program).text();
}

}  // namespace castiron
