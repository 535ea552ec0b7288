#include "runtime/interpreter.h"

#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "runtime/host_calls.h"
#include "runtime/sizes.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

void borrow_buffer(const script::Borrow& loan, Frame& frame) {
  const EngineState& engine = frame.engine();
  std::shared_ptr<const void> memory;
  if (loan.buffer.space == Space::Input) {
    const auto owner = std::make_shared<Tensor>(frame[loan.buffer.index]);
    memory = {owner, owner->data()};
  } else {
    memory = (loan.buffer.space == Space::State ? engine.state : engine.weights).owners.at(loan.buffer.index);
  }
  const std::vector<int64_t> shape = evaluate_each(loan.variable.shape, frame.sizes());
  frame.set(loan.variable.id, dense_tensor(std::move(memory), engine.device, loan.variable.dtype, shape));
}

void copy_row(const script::CopyRow& copy, const Frame& frame) {
  const DLTensor from = frame[copy.from];
  DLTensor to = from;
  to.data = frame[copy.to].data();
  to.byte_offset = frame.value_of(copy.row) * dense_bytes(from);
  frame.engine().code->copy(strided_copy(to, from), frame.stream());
}

void read_size(const script::ReadSize& read, Frame& frame) {
  int64_t value = 0;
  frame.engine().code->transfer(&value, frame[read.variable].data(), sizeof(value), frame.stream());
  frame.bind(read.symbol, value);
}

void assign(const script::Assign& moves, Frame& frame) {
  std::vector<Tensor> tensors;
  tensors.reserve(moves.tensors.size());
  for (const script::Assign::Tensor& move : moves.tensors) {
    tensors.push_back(frame[move.from]);
  }
  std::vector<int64_t> sizes;
  sizes.reserve(moves.sizes.size());
  for (const script::Assign::Size& move : moves.sizes) {
    sizes.push_back(frame.value_of(move.value));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    frame.set(moves.tensors[i].to, std::move(tensors[i]));
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    frame.bind(moves.sizes[i].symbol, sizes[i]);
  }
}

void check(const Guard& guard, const std::string& label, const Frame& frame) {
  if (frame.value_of(guard.holds) == 0) {
    const std::string values = frame.explain(guard.holds);
    fail("this call fails a check at '{}': {}{}.", label, guard.text,
         values.empty() ? "" : ", where " + values);
  }
}

}  // namespace

Interpreter::Interpreter(const EngineState& engine, Arena& scratch) : engine_(&engine), scratch_(&scratch) {
  for (const Stage& stage : engine.program.stages) {
    std::vector<Shape> shapes;
    shapes.reserve(stage.outputs.size());
    for (const script::Variable& output : stage.outputs) {
      shapes.push_back(output.shape);
    }
    stages_.emplace_back(engine, stage.plans, std::move(shapes));
  }
  script::for_each_instruction(engine.program.script, [this](const script::Instruction& instruction) {
    if (std::holds_alternative<script::ReadSize>(instruction.action) && !reads_device_at_) {
      reads_device_at_ = instruction.label;
    }
  });
}

void Interpreter::run(std::span<const int64_t> sizes, std::span<std::byte* const> inputs, Stream stream,
                      const Finish& finish) {
  Frame frame(*engine_, pool_, sizes, inputs, stream);
  if (frame.is_captured() && reads_device_at_) {
    fail("'{}' reads a value from the device on the host, so a CUDA graph cannot capture this model.",
         *reads_device_at_);
  }
  run(engine_->program.script, frame);
  finish(frame.sizes(), frame.addresses());
}

void Interpreter::run(const script::Block& block, Frame& frame) {
  for (const script::Instruction& instruction : block) {
    run(instruction, frame);
    for (const int variable : instruction.last_uses) {
      frame.release(variable);
    }
  }
}

void Interpreter::run(const script::Instruction& instruction, Frame& frame) {
  const auto execute = Overloaded{
      [&](const script::Compute& action) { compute(action.stage, frame); },
      [&](const script::Borrow& action) { borrow_buffer(action, frame); },
      [&](const script::Allocate& action) {
        const script::Variable& variable = action.variable;
        frame.set(variable.id, frame.allocate(variable.dtype, evaluate_each(variable.shape, frame.sizes())));
      },
      [&](const script::CopyRow& action) { copy_row(action, frame); },
      [&](const script::ReadSize& action) { read_size(action, frame); },
      [&](const script::DrawSeed& action) { frame.set(action.variable, draw_seed(frame)); },
      [&](const script::Assign& action) { assign(action, frame); },
      [&](const Guard& guard) { check(guard, instruction.label, frame); },
      [&](const script::CallHost& action) { call_host(action, frame); },
      [&](const script::Branch& branch) {
        run(frame.value_of(branch.condition) != 0 ? branch.if_true : branch.if_false, frame);
      },
      [&](const script::Loop& loop) {
        for (run(loop.test, frame); frame.value_of(loop.condition) != 0; run(loop.test, frame)) {
          run(loop.body, frame);
        }
      },
  };
  std::visit(execute, instruction.action);
}

void Interpreter::compute(int stage, Frame& frame) {
  BoundStage& bound = stages_.at(stage).at(frame.sizes());
  const std::vector<script::Variable>& outputs = engine_->program.stages[stage].outputs;
  std::vector<std::byte*> addresses;
  addresses.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    frame.release(outputs[i].id);  // What an earlier iteration left.
    frame.set(outputs[i].id, frame.allocate(outputs[i].dtype, bound.output_shapes[i]));
    addresses.push_back(frame.addresses()[outputs[i].id]);
  }
  bound.plan.run(frame.addresses(), addresses, *scratch_, frame.stream());
  if (frame.is_captured()) {
    scratch_->retain();  // The next stage may outgrow it.
  }
}

Tensor Interpreter::draw_seed(const Frame& frame) {
  if (engine_->draw_seed) {
    return engine_->draw_seed(frame.stream());
  }
  const uint64_t seed = generator_();
  return frame.upload(DType::Int64, &seed);
}

}  // namespace castiron
