#include "codegen/body.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/index_analysis.h"
#include "plan/access.h"

namespace castiron {
namespace {

using ir::ScalarOp;
using ir::Value;
using Kind = Instruction::Kind;

class Lowering {
 public:
  Lowering(Body& body, const Schedule& schedule, Expr column, bool pairs_columns = false)
      : body_(body), schedule_(schedule), column_(std::move(column)), pairs_columns_(pairs_columns) {}

  /// For a step that loads what it lists as read, and computes all else.
  Lowering(Body& body, const Schedule& schedule, Expr column, const Group& step)
      : Lowering(body, schedule, std::move(column)) {
    step_ = &step;
  }

  int element(const Value& node, const Shape& index) {
    if (node == by_product_) {
      return by_product_element_;  // It is read only where it is being stored.
    }
    const auto key = std::pair(node.node(), index);
    if (const auto known = elements_.find(key); known != elements_.end()) {
      return known->second;
    }
    const int id = is_loaded(node) ? load(node, index) : compute(node, index);
    elements_.emplace(key, id);
    return id;
  }

  int compute(const Value& node, const Shape& index) {
    if (const auto* uniform = node.as<ir::Constant>()) {
      return add({.kind = Kind::Constant, .dtype = node.dtype(), .constant = uniform->value});
    }
    if (const auto* counter = node.as<ir::Iota>()) {
      return index_value(substitute_variables(counter->value, index), DType::Int64);
    }
    if (const auto* op = node.as<ir::Gather>()) {
      return gather(node, *op, index);
    }
    if (schedule_.unrolled.contains(node.node())) {
      return unrolled_reduction(node, unrolled_indices(node, index));
    }
    if (const auto* op = node.as<ir::Reduce>()) {
      Shape along_row = index;
      along_row.push_back(column_);
      const int operand = element(node.input(0), along_row);
      return add({.kind = Kind::Reduce, .dtype = node.dtype(), .operands = {operand}, .reduction = op->op});
    }
    if (node.as<ir::Matmul>() != nullptr || node.as<ir::Convolution>() != nullptr) {
      const Expr half = pairs_columns_ ? floor_div(index.back(), floor_div(node.size(-1), 2)) : 0;
      return add({.kind = Kind::Accumulator, .dtype = node.dtype(), .index = half});
    }
    if (node.as<ir::GroupedMatmul>() != nullptr) {
      const Expr first_column = substitute_variables(index.back(), Shape(kLoopVariables));
      return add({.kind = Kind::Accumulator, .dtype = node.dtype(), .index = is_less(0, first_column)});
    }
    if (const auto* op = node.as<ir::Elementwise>()) {
      return elementwise(node, op->op, index);
    }
    return select(node, accesses_of(node, index));
  }

  int store(const Group& group, const Shape& index) {
    const Value& destination = group.destination;
    const DType dtype = destination.dtype();
    const auto* scatter = destination.as<ir::Scatter>();
    int value = compute(group.value, index);
    const Expr position =
        resolve(group.position, index, std::span(destination->inputs).subspan(scatter != nullptr ? 2 : 0));
    const int buffer = body_.use({schedule_.buffers.at(destination.node()), dtype, true});
    if (scatter != nullptr && scatter->combine) {
      const int present = add({.kind = Kind::Load, .dtype = dtype, .index = position, .buffer = buffer});
      value = apply(ir::combiner_of(*scatter->combine), dtype, {present, value});
    }
    return add(
        {.kind = Kind::Store, .dtype = dtype, .operands = {value}, .index = position, .buffer = buffer});
  }

  int store_by_product(const Group& group, const Shape& index) {
    const Value& node = group.by_product;
    const Expr position = substitute_variables(group.position, index);
    by_product_element_ =
        rounded(compute(node, unflatten(position, node.shape())));  // As others will see it.
    by_product_ = node;
    return add({.kind = Kind::Store,
                .dtype = node.dtype(),
                .operands = {by_product_element_},
                .index = position,
                .buffer = body_.use({schedule_.buffers.at(node.node()), node.dtype(), true})});
  }

 private:
  bool is_loaded(const Value& node) const {
    return step_ != nullptr ? has(step_->reads, node) : schedule_.buffers.contains(node.node());
  }

  int add(Instruction instruction) {
    for (const int variable : symbols_in(instruction.index, Atom::Kind::Variable)) {
      if (variable < kLoopVariables) {
        instruction.variables.set(variable);
      } else {
        instruction.operands.push_back(variable - kLoopVariables);
      }
    }
    for (const int operand : instruction.operands) {
      instruction.variables |= body_.instructions[operand].variables;
    }
    if (instruction.kind == Kind::Accumulator) {
      instruction.variables.set();
    } else if (instruction.kind == Kind::Reduce) {
      for (const int variable : symbols_in(column_, Atom::Kind::Variable)) {
        instruction.variables.reset(variable);
      }
    }
    body_.instructions.push_back(std::move(instruction));
    return static_cast<int>(body_.instructions.size()) - 1;
  }

  int index_value(const Expr& value, DType dtype) {
    return add({.kind = Kind::Index, .dtype = dtype, .index = value});
  }

  int apply(ScalarOp op, DType dtype, std::vector<int> operands) {
    return add({.kind = Kind::Compute, .dtype = dtype, .operands = std::move(operands), .op = op});
  }

  int load(const Value& node, const Shape& index) {
    const int buffer = body_.use({schedule_.buffers.at(node.node()), node.dtype()});
    return add(
        {.kind = Kind::Load, .dtype = node.dtype(), .index = flatten(index, node.shape()), .buffer = buffer});
  }

  // Without this, `x == x.max()` could compare a wide value with its own rounded copy.
  int rounded(int id) {
    const Instruction& value = body_.instructions[id];
    const bool exact = value.kind == Kind::Load || value.kind == Kind::Constant ||
                       (value.kind == Kind::Compute && value.op == ScalarOp::Cast);
    return compute_type(value.dtype) != value.dtype && !exact ? apply(ScalarOp::Cast, value.dtype, {id}) : id;
  }

  int elementwise(const Value& node, ScalarOp op, const Shape& index) {
    if (ir::is_widening(node)) {
      return element(node.input(0), index);
    }
    const bool discontinuous =
        ir::facts_of(op).discontinuous || (op == ScalarOp::Cast && !is_float(node.dtype()));
    std::vector<int> operands;
    for (const Value& input : node->inputs) {
      const int operand = element(input, index);
      operands.push_back(discontinuous ? rounded(operand) : operand);
    }
    if (op == ScalarOp::Bitcast && body_.instructions[operands[0]].dtype != node.input(0).dtype()) {
      operands[0] = apply(ScalarOp::Convert, node.input(0).dtype(), operands);  // Here a widening matters.
    }
    return apply(op, node.dtype(), operands);
  }

  // The last input whose access applies.
  int select(const Value& node, const std::vector<Access>& accesses) {
    std::optional<int> chosen;
    for (size_t input = 0; input < accesses.size(); ++input) {
      const Access& access = accesses[input];
      if (access.applies == 0) {
        continue;
      }
      const int value = element(node->inputs[input], access.index);
      if (!chosen || access.applies == 1) {
        chosen = value;
      } else {
        chosen =
            apply(ScalarOp::Where, node.dtype(), {index_value(access.applies, DType::Bool), value, *chosen});
      }
    }
    if (!chosen) {
      internal_error("no input provides an element");
    }
    return *chosen;
  }

  // In pairs, which loses less than a running sum.
  int unrolled_reduction(const Value& node, std::span<const Shape> indices) {
    if (indices.size() == 1) {
      return element(node.input(0), indices[0]);
    }
    const int first = unrolled_reduction(node, indices.first(indices.size() / 2));
    const int second = unrolled_reduction(node, indices.subspan(indices.size() / 2));
    return apply(ir::combiner_of(node.as<ir::Reduce>()->op), node.dtype(), {first, second});
  }

  // A gather's or scatter's `coordinate` at `index`. The variables past those stand for `positions`.
  Expr resolve(const Expr& coordinate, const Shape& index, std::span<const Value> positions) {
    return substitute(coordinate, [&](const Atom& symbol) -> std::optional<Expr> {
      if (symbol.kind != Atom::Kind::Variable) {
        return std::nullopt;
      }
      if (symbol.id < std::ssize(index)) {
        return index[symbol.id];
      }
      return Expr::variable(kLoopVariables + element(positions[symbol.id - index.size()], index),
                            symbol.left);
    });
  }

  int gather(const Value& node, const ir::Gather& op, const Shape& index) {
    Shape at;
    for (const Expr& coordinate : op.index) {
      at.push_back(resolve(coordinate, index, std::span(node->inputs).subspan(1)));
    }
    const Value& table = node.input(0);
    return load(ir::base_of(table),
                table.as<ir::Reindex>() != nullptr ? accesses_of(table, at)[0].index : at);
  }

  Body& body_;
  const Schedule& schedule_;
  Expr column_;
  bool pairs_columns_;
  const Group* step_ = nullptr;
  Value by_product_;
  int by_product_element_ = 0;
  std::map<std::pair<const ir::Node*, Shape>, int> elements_;
};

}  // namespace

int Body::use(const BodyBuffer& buffer) {
  const auto found = std::ranges::find(buffers, buffer.buffer, &BodyBuffer::buffer);
  const auto position = static_cast<int>(found - buffers.begin());
  if (found == buffers.end()) {
    buffers.push_back(buffer);
  }
  buffers[position].written |= buffer.written;
  return position;
}

Body lower_group(const Group& group, const Schedule& schedule, const Point& point) {
  Body body;
  lower_group_into(body, group, schedule, point);
  return body;
}

std::vector<int> lower_group_into(Body& body, const Group& group, const Schedule& schedule,
                                  const Point& point) {
  Lowering lowering(body, schedule, point.column, group.pairs_columns);
  std::vector<int> stores;
  if (group.by_product) {
    stores.push_back(lowering.store_by_product(group, point.coordinates));
  }
  body.result = stores.emplace_back(lowering.store(group, point.coordinates));
  return stores;
}

Body lower_members(const Group& step, const Schedule& schedule, std::span<const MemberPoint> points,
                   const Expr& summed_column) {
  Body body;
  Lowering lowering(body, schedule, summed_column, step);
  for (const MemberPoint& point : points) {
    body.result = lowering.store(*point.member, point.coordinates);
  }
  return body;
}

Body lower_operand(const Value& value, const Schedule& schedule, const Point& point) {
  Body body;
  body.result = Lowering(body, schedule, point.column).element(value, point.coordinates);
  return body;
}

}  // namespace castiron
