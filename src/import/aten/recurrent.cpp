// LSTM, GRU and plain recurrent layers, and their cells.
#include <algorithm>

#include "base/error.h"
#include "import/aten/control_flow.h"
#include "import/aten/layers.h"
#include "import/aten/matmuls.h"
#include "import/aten/random.h"
#include "ir/flip.h"

namespace castiron::aten {
namespace {

/// The hidden state, and then an LSTM's cell state. Each is [batch, width], in the compute type.
using State = std::vector<Value>;

/// Gives the next state from the projections of the input and of the hidden state, [batch, gates * width].
using Cell = State (*)(const Value& from_input, const Value& from_hidden, const State& state);

Value gate(const Value& gates, int64_t position, const Value& state) {
  return ir::slice(gates, 1, position * state.size(1), state.size(1));
}

State lstm_cell(const Value& from_input, const Value& from_hidden, const State& state) {
  const Value& memory = state[1];
  const auto summed = [&](int64_t position) {
    return gate(from_input, position, memory) + gate(from_hidden, position, memory);
  };
  const Value next = sigmoid(summed(1)) * memory + sigmoid(summed(0)) * tanh(summed(2));
  return {sigmoid(summed(3)) * tanh(next), next};
}

State gru_cell(const Value& from_input, const Value& from_hidden, const State& state) {
  const Value& hidden = state[0];
  const Value reset = sigmoid(gate(from_input, 0, hidden) + gate(from_hidden, 0, hidden));
  const Value update = sigmoid(gate(from_input, 1, hidden) + gate(from_hidden, 1, hidden));
  const Value candidate = tanh(gate(from_input, 2, hidden) + reset * gate(from_hidden, 2, hidden));
  return {(hidden - candidate) * update + candidate};
}

State tanh_cell(const Value& from_input, const Value& from_hidden, const State&) {
  return {tanh(from_input + from_hidden)};
}

State relu_cell(const Value& from_input, const Value& from_hidden, const State&) {
  return {maximum(from_input + from_hidden, constant_like(from_input, 0))};
}

struct Kind {
  Cell cell = nullptr;
  int64_t gates = 1;
  size_t states = 1;
};

constexpr Kind kLstm{.cell = lstm_cell, .gates = 4, .states = 2};
constexpr Kind kGru{.cell = gru_cell, .gates = 3};
constexpr Kind kTanh{.cell = tanh_cell};
constexpr Kind kRelu{.cell = relu_cell};

/// One direction of one layer. The biases and the projection are optional.
struct Layer {
  Kind kind;
  Value input_weight;
  Value hidden_weight;
  Value input_bias;
  Value hidden_bias;
  Value projection;
};

Value apply(const Value& x, const Value& weight, const Value& bias, Sizes& sizes) {
  return project(ir::convert(x, weight.dtype()), weight, bias, compute_type(weight.dtype()), sizes);
}

State step(const Layer& layer, const Value& from_input, State state, Sizes& sizes) {
  for (Value& each : state) {
    each = sizes.conform(ir::widen(each), {from_input.size(0), each.size(-1)});
  }
  const Shape gates{from_input.size(0), layer.kind.gates * state.back().size(1)};
  const Value from_hidden = apply(state[0], layer.hidden_weight, layer.hidden_bias, sizes);
  state = layer.kind.cell(sizes.conform(from_input, gates), sizes.conform(from_hidden, gates), state);
  if (layer.projection) {
    state[0] = apply(state[0], layer.projection, {}, sizes);
  }
  return state;
}

/// The argument "hx", which is a list for an LSTM.
State initial_state(const Call& call, const Kind& kind, int rank) {
  const State state = kind.states == 1 ? State{call.value("hx")} : call.values("hx");
  const auto fits = [&](const Value& each) { return each && each.rank() == rank && is_float(each.dtype()); };
  if (state.size() != kind.states || !std::ranges::all_of(state, fits)) {
    fail("'hx' must hold {} floating-point tensors of {} axes", kind.states, rank);
  }
  return state;
}

Lowering single_step(const Kind& kind) {
  return [kind](const Call& call) {
    const Value x = call.value("input");
    const Layer layer{kind,
                      call.value("w_ih"),
                      call.value("w_hh"),
                      call.optional_value("b_ih"),
                      call.optional_value("b_hh"),
                      {}};
    const Value from_input = apply(x, layer.input_weight, layer.input_bias, call.sizes());
    State state = step(layer, from_input, initial_state(call, kind, 2), call.sizes());
    for (Value& each : state) {
      each = ir::convert(each, x.dtype());
    }
    return state;
  };
}

/// "params" has the weights, the biases and the projection of each direction of each layer in turn.
std::vector<Layer> layers_of(const Call& call, const Kind& kind, int64_t count) {
  const std::vector<Value> parameters = call.values("params");
  const int64_t plain = call.flag("has_biases") ? 4 : 2;
  const bool projects = std::ssize(parameters) == count * (plain + 1);
  const auto is_given = [](const Value& each) { return static_cast<bool>(each); };
  if (count < 1 || (!projects && std::ssize(parameters) != count * plain) ||
      !std::ranges::all_of(parameters, is_given)) {
    fail("{} parameters do not make {} layers and directions", parameters.size(), count);
  }
  std::vector<Layer> layers;
  for (auto next = parameters.begin(); next != parameters.end(); next += plain + (projects ? 1 : 0)) {
    const auto optional = [&](bool exists, int64_t position) { return exists ? next[position] : Value(); };
    layers.push_back({kind, next[0], next[1], optional(plain == 4, 2), optional(plain == 4, 3),
                      optional(projects, plain)});
  }
  return layers;
}

Value select_first_axis(const Value& x, const Expr& position) {
  return without_axis(ir::slice(x, 0, position, 1), 0);
}

Value stack(std::vector<Value> parts, DType dtype, Sizes& sizes) {
  const Shape shape = parts.front().shape();
  for (Value& part : parts) {
    part = ir::reshape(sizes.conform(ir::convert(part, dtype), shape), splice(shape, 0, 0, {1}));
  }
  return ir::concat(parts, 0);
}

/// Runs over x[time, batch, width], advancing `state`, and returns each step's hidden state.
Value run_layer(const Call& call, const Layer& layer, const Value& x, State& state) {
  Sizes& sizes = call.sizes();
  sizes.require_at_most(1, x.size(0));
  const Value from_inputs = apply(x, layer.input_weight, layer.input_bias, sizes);

  // Steps that are written out share their kernels and replay as one graph, but each has to be planned.
  constexpr int64_t kMostUnrolledSteps = 256;
  if (const std::optional<int64_t> length = x.size(0).constant(); length && *length <= kMostUnrolledSteps) {
    std::vector<Value> outputs;
    for (int64_t time = 0; time < *length; ++time) {
      state = step(layer, select_first_axis(from_inputs, time), state, sizes);
      outputs.push_back(state[0]);
    }
    return stack(outputs, x.dtype(), sizes);
  }

  for (Value& each : state) {
    each = ir::widen(each);
  }
  const LoopValues last = loop_over_slices(call, {state, {from_inputs}}, {}, [&](const LoopValues& now) {
    const State next = step(layer, now.slices[0], now.carried, sizes);
    return LoopValues{next, {ir::convert(next[0], x.dtype())}};
  });
  state = last.carried;
  return last.slices[0];
}

/// PyTorch 2.11 can record an LSTM's final state with an extra axis, and so misrecords whatever reads it.
Results without_final_state(const Call& call, const Value& output) {
  if (reads_result(call, 1) || reads_result(call, 2)) {
    fail("torch.export recorded a wrong shape for the final state. Give castiron.compile the module itself.");
  }
  return with_private_results(call, output);
}

Lowering whole_sequence(const Kind& kind) {
  return [kind](const Call& call) -> Results {
    const double dropout = call.flag("train") ? call.real("dropout") : 0;
    Sizes& sizes = call.sizes();
    const auto swap_if_batch_first = [&](const Value& x) {
      require_rank("input", x.rank(), 3);
      return call.flag("batch_first") ? ir::transpose(x, 0, 1) : x;
    };
    const int64_t directions = call.flag("bidirectional") ? 2 : 1;
    const std::vector<Layer> layers = layers_of(call, kind, call.integer("num_layers") * directions);
    const State initial = initial_state(call, kind, 3);

    Value x = swap_if_batch_first(call.value("input"));
    std::vector<std::vector<Value>> final_states(kind.states);
    std::vector<Value> outputs;
    for (int64_t position = 0; position < std::ssize(layers); ++position) {
      State state;
      for (const Value& each : initial) {
        sizes.require_equal(each.size(0), std::ssize(layers));
        state.push_back(select_first_axis(each, position));
      }
      const Layer& layer = layers[position];
      outputs.push_back(position % directions == 0
                            ? run_layer(call, layer, x, state)
                            : ir::flip(run_layer(call, layer, ir::flip(x, 0), state), 0));
      for (size_t i = 0; i < state.size(); ++i) {
        final_states[i].push_back(state[i]);
      }
      if (std::ssize(outputs) == directions) {
        x = ir::concat(std::exchange(outputs, {}), 2);
        const bool drops = dropout != 0 && position + 1 < std::ssize(layers);
        x = drops ? random_dropout(call, x, dropout) : x;
      }
    }

    std::vector<Value> results{swap_if_batch_first(x)};
    if (call.result_record(1).sizes.size() != initial.front().shape().size()) {
      return without_final_state(call, results.front());
    }
    for (const std::vector<Value>& states : final_states) {
      results.push_back(stack(states, x.dtype(), sizes));
    }
    return results;
  };
}

}  // namespace

void define_recurrent(Operators& ops) {
  ops.define({"lstm.input"}, whole_sequence(kLstm));
  ops.define({"gru.input"}, whole_sequence(kGru));
  ops.define({"rnn_tanh.input"}, whole_sequence(kTanh));
  ops.define({"rnn_relu.input"}, whole_sequence(kRelu));
  ops.define({"lstm_cell"}, single_step(kLstm));
  ops.define({"gru_cell"}, single_step(kGru));
  ops.define({"rnn_tanh_cell"}, single_step(kTanh));
  ops.define({"rnn_relu_cell"}, single_step(kRelu));
}

}  // namespace castiron::aten
