// Ops that make one tensor of a list.
#include "import/aten/joins.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/formulas.h"
#include "import/aten/views.h"

namespace castiron::aten {
namespace {

std::vector<Value> parts_of(const Call& call) {
  std::vector<Value> parts = call.values("tensors");
  if (parts.empty() || std::ranges::count(parts, Value()) > 0) {
    fail("'tensors' must hold at least one tensor, and no None");
  }
  return parts;
}

/// For historical reasons a tensor of shape [0] joins tensors of any shape.
bool is_legacy_empty(const Value& part) {
  return part.shape() == Shape{0};
}

Value cat(const Call& call) {
  const std::vector<Value> parts = parts_of(call);
  const auto model = std::ranges::find_if_not(parts, is_legacy_empty);
  return join(parts, model == parts.end() ? 0 : call.axis("dim", model->rank(), 0), call.sizes());
}

Value stack_along(std::vector<Value> parts, int axis, Sizes& sizes) {
  const Shape shape = parts.front().shape();
  for (Value& part : parts) {
    part = ir::reshape(sizes.conform(part, shape), splice(shape, axis, 0, {1}));
  }
  return join(parts, axis, sizes);
}

Value stack(const Call& call) {
  const std::vector<Value> parts = parts_of(call);
  return stack_along(parts, call.axis("dim", parts.front().rank() + 1, 0), call.sizes());
}

std::vector<Value> parts_of_rank(const Call& call, int rank) {
  std::vector<Value> parts = parts_of(call);
  for (Value& part : parts) {
    part = ir::reshape(part, shape_of_rank(part.shape(), rank));
  }
  return parts;
}

Value hstack(const Call& call) {
  const std::vector<Value> parts = parts_of_rank(call, 1);
  return join(parts, parts.front().rank() == 1 ? 0 : 1, call.sizes());
}

Value column_stack(const Call& call) {
  std::vector<Value> parts = parts_of(call);
  for (Value& part : parts) {
    part = part.rank() < 2 ? ir::reshape(part, {element_count(part.shape()), 1}) : part;
  }
  return join(parts, 1, call.sizes());
}

Value block_diag(const Call& call) {
  std::vector<Value> blocks = parts_of_rank(call, 2);
  Expr width = 0;
  for (const Value& block : blocks) {
    width = width + block.size(1);
  }
  Expr before = 0;
  for (Value& block : blocks) {
    const Expr end = before + block.size(1);
    block = ir::pad(block, 1, before, width - end, constant_like(block, 0));
    before = end;
  }
  return join(blocks, 0, call.sizes());
}

Value cartesian_prod(const Call& call) {
  std::vector<Value> parts = parts_of(call);
  if (parts.size() == 1) {
    return parts.front();
  }
  const std::vector<Tensor> grids = meshgrid(call.tensors("tensors"), call.sizes());
  std::ranges::transform(grids, parts.begin(), [](const Tensor& grid) { return flattened(grid.read()); });
  return stack_along(parts, 1, call.sizes());
}

/// Pads each sequence to the longest, and stacks them.
Value pad_sequence(const Call& call) {
  std::vector<Value> sequences;
  Expr longest = 0;
  for (const Tensor& sequence : call.tensors("sequences")) {
    require_rank("sequences", sequence.rank(), 1);
    sequences.push_back(sequence.read());
    longest = max(longest, sequence.shape().front());
  }
  if (sequences.empty()) {
    fail("'sequences' is empty");
  }
  const DType dtype = sequences.front().dtype();
  const Value fill = call.scalar("padding_value", dtype, 0);
  const bool at_left = call.text("padding_side", "right") == "left";
  for (Value& sequence : sequences) {
    const Expr missing = longest - sequence.size(0);
    sequence = ir::pad(ir::cast(sequence, dtype), 0, at_left ? missing : 0, at_left ? 0 : missing, fill);
  }
  return stack_along(sequences, call.flag("batch_first") ? 0 : 1, call.sizes());
}

}  // namespace

Value join(std::vector<Value> parts, int axis, Sizes& sizes) {
  std::vector<Operand> operands;
  operands.reserve(parts.size());
  for (const Value& part : parts) {
    operands.push_back({part});
  }
  const DType dtype = result_type(operands);
  std::erase_if(parts, is_legacy_empty);
  if (parts.empty()) {
    return ir::constant(0.0, dtype, {0});
  }
  const Shape first = parts.front().shape();
  for (Value& part : parts) {
    require_rank("tensors", part.rank(), axis + 1);
    part = sizes.conform(ir::convert(part, dtype), splice(first, axis, 1, {part.size(axis)}));
  }
  return ir::concat(parts, axis);
}

void define_joins(Operators& ops) {
  ops.define({"cat", "concat", "concatenate"}, cat);
  ops.define({"stack"}, stack);
  ops.define({"hstack"}, hstack);
  ops.define({"vstack", "row_stack"},
             [](const Call& call) { return join(parts_of_rank(call, 2), 0, call.sizes()); });
  ops.define({"dstack"}, [](const Call& call) { return join(parts_of_rank(call, 3), 2, call.sizes()); });
  ops.define({"column_stack"}, column_stack);
  ops.define({"block_diag"}, block_diag);
  ops.define({"cartesian_prod"}, cartesian_prod);
  ops.define({"pad_sequence"}, pad_sequence);
  ops.allow_any_dtype({"cat", "concat", "concatenate", "stack", "hstack", "vstack", "row_stack", "dstack",
                       "column_stack", "block_diag"});
}

}  // namespace castiron::aten
