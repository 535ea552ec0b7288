// What a program takes, returns and holds. The importer writes it and the runtime enforces it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace castiron {

/// Symbol `i` of a signature is `Expr::size(i, range)`. It is read off an integer input or an input axis of
/// size `a * symbol + b`, unless the program's script binds it.
struct SizeSymbol {
  std::string name;
  Range range;
  int64_t example = 1;  ///< Its value in the export's example inputs; a guess if it is `from_data`.
  bool from_data = false;
};

/// A condition on the sizes that the program is only valid under.
struct Guard {
  Expr holds;
  std::string text;
};

struct TensorSpec {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;
};

struct InputSpec : TensorSpec {
  bool written = false;
  /// Set where a write reaches this input, or misses it, only because of its exported strides.
  std::optional<Shape> required_strides;
  /// Set for a Python int, which is passed as a 0-d int64 tensor on the host: the size that it equals.
  std::optional<Expr> integer;
  /// The order in which its buffer has the axes, if the example was dense but permuted, as channels-last is.
  std::vector<int> axis_order;
};

/// A parameter, buffer or constant, under its name in the exported program. Its shape is static.
struct WeightSpec : TensorSpec {
  bool in_state_dict = true;
  bool written = false;
  /// The earlier weight that is the same tensor in the model. This one is then only a second name for it.
  std::optional<int> tied_to;
};

struct Signature {
  std::vector<SizeSymbol> symbols;
  std::vector<Guard> guards;
  std::vector<InputSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<WeightSpec> weights;

  /// JSON for the Python front: how tensors sit in the call's arguments and result.
  ///   {"in_spec": <pytree text>, "out_spec": <pytree text>, "argument_names": [...],
  ///    "inputs": [leaf, ...], "outputs": [leaf, ...]}
  /// A leaf is {"tensor": index}, {"number": index} for a Python number that travels as a 0-d tensor, or
  /// {"constant": <an export Argument, such as {"as_int": 3}>, "name": ...}.
  std::string call_structure;
};

/// Where a tensor lives while a plan runs.
enum class Space : uint8_t {
  Input,
  Output,
  Weight,  ///< Fixed while plans run, apart from the prepare plan.
  State,   ///< Buffers that the program writes, kept from call to call.
  Scratch,
};

struct Buffer {
  Space space = Space::Scratch;
  int index = 0;

  auto operator<=>(const Buffer&) const = default;
};

}  // namespace castiron
