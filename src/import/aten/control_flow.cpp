// Branches and loops, which become those of the script.
#include "import/aten/control_flow.h"

#include <algorithm>

#include "base/error.h"
#include "import/aten/data_dependent.h"
#include "import/aten/formulas.h"
#include "import/aten/indexing.h"
#include "import/lower.h"
#include "import/recorder.h"

namespace castiron::aten {
namespace {

using Objects = std::vector<Object>;

/// A place that several parts of a script assign: a result of a branch, or what a loop carries.
class Slot {
 public:
  /// For a number of the same kind as `like`, or a tensor of its dtype and shape. A size in which `also_like`
  /// differs is assigned along with the tensor.
  Slot(Sizes& sizes, const Object& like, const Object& also_like)
      : is_tensor_(std::holds_alternative<Tensor>(like)) {
    if (integer_in(like)) {
      is_bool_ = std::holds_alternative<Condition>(like);
      number_ = sizes.new_symbol(is_bool_ ? Range{0, 1} : Range{});
      return;
    }
    const Value first = contents_of(like);
    const Value second = contents_of(also_like);
    Shape shape = first.shape();
    for (int axis = 0; axis < std::min(first.rank(), second.rank()); ++axis) {
      if (first.size(axis) != second.size(axis)) {
        const int64_t typical = std::max(sizes.example(first.size(axis)), sizes.example(second.size(axis)));
        const Sizes::Symbol symbol = sizes.new_symbol({.lower = 0}, typical);
        varying_axes_.emplace_back(axis, symbol.id);
        shape[axis] = symbol.value;
      }
    }
    variable_ = sizes.recorder().new_variable(first.dtype(), shape);
  }

  Object contents() const {
    if (number_) {
      return is_bool_ ? Object(Condition{number_->value}) : Object(number_->value);
    }
    const Value value = Recorder::contents(variable_);
    return is_tensor_ ? Object(Tensor(value)) : Object(Real{value});
  }

  void add_to(script::Assign& assign, const Object& object, Sizes& sizes) const {
    if (number_.has_value() != integer_in(object).has_value()) {
      fail("a result is an integer on one path, but not on another");
    }
    if (number_) {
      assign.sizes.push_back({number_->id, *integer_in(object)});
      return;
    }
    const Value value = contents_of(object);
    Shape shape = variable_.shape;
    if (value.dtype() != variable_.dtype || value.rank() != std::ssize(shape)) {
      fail("a result has a different dtype or rank on one path than on another");
    }
    for (const auto& [axis, symbol] : varying_axes_) {
      shape[axis] = value.size(axis);
      assign.sizes.push_back({symbol, value.size(axis)});
    }
    assign.tensors.push_back({variable_.id, sizes.recorder().store(sizes.conform(value, shape))});
  }

 private:
  bool is_tensor_;
  bool is_bool_ = false;
  std::optional<Sizes::Symbol> number_;
  script::Variable variable_;
  std::vector<std::pair<int, int>> varying_axes_;  ///< Each with its symbol.
};

class Slots {
 public:
  Slots(Sizes& sizes, const Objects& like, const Objects& also_like) : sizes_(&sizes) {
    for (size_t i = 0; i < std::min(like.size(), also_like.size()); ++i) {
      slots_.emplace_back(sizes, like[i], also_like[i]);
    }
  }

  Objects contents() const {
    Objects objects;
    for (const Slot& slot : slots_) {
      objects.push_back(slot.contents());
    }
    return objects;
  }

  void assign(const Objects& objects) const {
    if (objects.size() != slots_.size()) {
      fail("one path has {} results, and another {}", objects.size(), slots_.size());
    }
    script::Assign assign;
    for (size_t i = 0; i < slots_.size(); ++i) {
      slots_[i].add_to(assign, objects[i], *sizes_);
    }
    sizes_->recorder().add(std::move(assign));
  }

 private:
  Sizes* sizes_;
  std::vector<Slot> slots_;
};

template <class Element>
std::vector<Element> joined(std::vector<Element> first, const std::vector<Element>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Value> values_of(const Objects& objects) {
  std::vector<Value> values;
  for (const Object& object : objects) {
    values.push_back(contents_of(object));
  }
  return values;
}

Objects tensors_of(const std::vector<Value>& values) {
  return Results(values).objects;
}

Objects argument_at(const Call& call, size_t position) {
  return resolve_arguments(call, position, position + 1);
}

void compute_now(const Call& call, const std::vector<Value>& values) {
  for (const Value& value : values) {
    call.sizes().recorder().compute_now(value);
  }
}

Expr truth_of(const Call& call, const Objects& predicate) {
  if (predicate.size() != 1) {
    fail("expected one condition, but got {}", predicate.size());
  }
  const std::optional<Expr> integer = integer_in(predicate[0]);
  return integer ? 1 - is_equal(*integer, 0) : read_truth(call, contents_of(predicate[0]));
}

/// Lowers the subgraph that is the node's argument at `position`.
Objects lower_part(const Call& call, size_t position, Objects inputs) {
  std::vector<Tensor> copies;
  for (Object& input : inputs) {
    if (std::holds_alternative<Tensor>(input)) {
      input = copies.emplace_back(contents_of(input));
    }
  }
  Objects results = lower_subgraph(call.scope().nested(subgraph_at(call, position)), inputs, call.sizes());
  if (std::ranges::any_of(copies, &Tensor::storage_was_written)) {
    fail(
        "Castiron does not support a branch or loop that writes to its inputs. Return a new tensor instead.");
  }
  return results;
}

/// cond(predicate, if_true, if_false, operands).
Objects cond(const Call& call) {
  Recorder& recorder = call.sizes().recorder();
  const Objects operands = argument_at(call, 3);
  compute_now(call, values_of(operands));
  script::Branch branch{.condition = truth_of(call, argument_at(call, 0))};

  Objects if_true;
  Objects if_false;
  recorder.record_into(branch.if_true, [&] { if_true = lower_part(call, 1, operands); });
  recorder.record_into(branch.if_false, [&] { if_false = lower_part(call, 2, operands); });
  // Only with both branches' results is it known which sizes differ.
  const Slots merged(call.sizes(), if_true, if_false);
  recorder.record_into(branch.if_true, [&] { merged.assign(if_true); });
  recorder.record_into(branch.if_false, [&] { merged.assign(if_false); });
  recorder.add(std::move(branch));
  return merged.contents();
}

/// while_loop(condition, body, carried, invariants).
Objects while_loop(const Call& call) {
  Recorder& recorder = call.sizes().recorder();
  const Objects initial = argument_at(call, 2);
  const Objects invariants = argument_at(call, 3);
  compute_now(call, values_of(invariants));
  const Slots carried(call.sizes(), initial, initial);
  carried.assign(initial);

  const Objects inputs = joined(carried.contents(), invariants);
  script::Loop loop;
  recorder.record_into(loop.test, [&] { loop.condition = truth_of(call, lower_part(call, 0, inputs)); });
  recorder.record_into(loop.body, [&] { carried.assign(lower_part(call, 1, inputs)); });
  recorder.add(std::move(loop));
  return carried.contents();
}

/// scan(step, carried, sequences, invariants), and map, which carries nothing.
std::vector<Value> scan(const Call& call, const Objects& carried, size_t sequences_position) {
  const Objects invariants = argument_at(call, sequences_position + 1);
  const LoopValues initial{values_of(carried), values_of(argument_at(call, sequences_position))};
  const LoopValues final =
      loop_over_slices(call, initial, values_of(invariants), [&](const LoopValues& given) {
        const Objects inputs = joined(tensors_of(joined(given.carried, given.slices)), invariants);
        const std::vector<Value> results = values_of(lower_part(call, 0, inputs));
        const auto first_slice = results.begin() + std::min(std::ssize(carried), std::ssize(results));
        return LoopValues{{results.begin(), first_slice}, {first_slice, results.end()}};
      });
  return joined(final.carried, final.slices);
}

}  // namespace

LoopValues loop_over_slices(const Call& call, const LoopValues& initial, const std::vector<Value>& invariants,
                            const std::function<LoopValues(const LoopValues&)>& step) {
  Sizes& sizes = call.sizes();
  Recorder& recorder = sizes.recorder();
  if (initial.slices.empty() || initial.slices.front().rank() == 0) {
    fail("a loop needs a sequence with at least one axis");
  }
  const Expr length = initial.slices.front().size(0);
  for (const Value& sequence : initial.slices) {
    require_rank("a sequence", sequence.rank(), 1);
    sizes.require_equal(sequence.size(0), length);
  }
  compute_now(call, joined(initial.slices, invariants));

  // The position is counted twice. The host's count ends the loop. The steps read the device's, so that they
  // are the same launches every time.
  const Objects first = joined({Expr(0), Tensor(ir::iota(0))}, tensors_of(initial.carried));
  const Slots slots(sizes, first, first);
  slots.assign(first);
  const Expr row = *integer_in(slots.contents()[0]);
  const std::vector<Value> state = values_of(slots.contents());
  const Value& position = state[1];
  const auto outer_symbols = static_cast<int>(sizes.symbols().size());

  script::Loop loop{.condition = is_less(row, length)};
  std::vector<script::Variable> stacks;
  LoopValues current{.carried = {state.begin() + 2, state.end()}};
  recorder.record_into(loop.body, [&] {
    for (const Value& sequence : initial.slices) {
      const Value slab = take(sequence, 0, {flattened(position)}, call.sizes());
      current.slices.push_back(ir::reshape(slab, splice(slab.shape(), 0, 1, {})));
    }
    const LoopValues next = step(current);
    std::vector<script::CopyRow> copies;
    for (const Value& slice : next.slices) {
      const std::vector<int> symbols = symbols_in(element_count(slice.shape()), Atom::Kind::Size);
      if (!symbols.empty() && symbols.back() >= outer_symbols) {
        fail("the results of its steps cannot be stacked, since their sizes depend on data");
      }
      stacks.push_back(recorder.new_variable(slice.dtype(), splice(slice.shape(), 0, 0, {length})));
      copies.push_back({recorder.store(slice), stacks.back().id, row - 1});
    }
    slots.assign(joined({row + 1, Tensor(position + 1)}, tensors_of(next.carried)));
    // These come last, when the count has moved on, so that the whole step is one stage.
    for (const script::CopyRow& copy : copies) {
      recorder.add(copy);
    }
  });

  LoopValues final{.carried = current.carried};
  for (const script::Variable& stack : stacks) {
    recorder.add(script::Allocate{stack});
    final.slices.push_back(Recorder::contents(stack));
  }
  recorder.add(std::move(loop));
  return final;
}

void define_control_flow(Operators& ops) {
  ops.define({"torch.ops.higher_order.cond"}, cond);
  ops.define({"torch.ops.higher_order.while_loop"}, while_loop);
  ops.define({"torch.ops.higher_order.scan"},
             [](const Call& call) { return scan(call, argument_at(call, 1), 2); });
  ops.define({"torch.ops.higher_order.map_impl"}, [](const Call& call) { return scan(call, {}, 1); });
}

}  // namespace castiron::aten
