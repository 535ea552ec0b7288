// Routines: hand-written kernels, for what the other primitives cannot do in bounded memory.
//
// A routine's meaning is its portable source, a function template in src/codegen/routines that both back ends
// compile. A back end may know a faster kernel for it, by its name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace castiron::ir {

/// All the names here are identifiers in the kernel, and so must never be a user's text.
struct RoutineCall {
  struct Result {
    std::string name;
    DType dtype = DType::Float32;
    Shape shape;
    bool operator==(const Result&) const = default;
  };

  struct Option {
    std::string name;
    Scalar value;
    bool operator==(const Option&) const = default;
  };

  std::string header;  ///< In src/codegen/routines. Empty if only a back end's own kernel can run it.
  std::string name;
  /// They start uninitialised. One that nothing reads is scratch memory.
  std::vector<Result> results;
  std::vector<Option> options = {};

  /// The portable source is called once for each item, in any order.
  Expr items;
  Expr operations;  ///< Of all items together, roughly.

  /// Whether the first result starts as the first input, whose memory it takes. Only for a GPU's own kernels.
  bool continues = false;

  std::vector<std::string> input_names = {};  ///< Filled in by `call_routine`.

  const Scalar& option(std::string_view wanted) const;
  int64_t integer(std::string_view wanted) const { return std::get<int64_t>(option(wanted)); }
  bool operator==(const RoutineCall&) const = default;
};

struct RoutineInput {
  std::string name;  ///< Without one, the kernel only comes after it, and does not get it.
  /// The kernel finds it dense and in memory. But a 0-d constant stands for a tensor of any shape, and takes
  /// no memory: that is how an optional input gets its default.
  Value value;
};

/// The routine's results, in order.
std::vector<Value> call_routine(RoutineCall call, const std::vector<RoutineInput>& inputs);

/// The call that `node` is a result of.
const RoutineCall& call_of(const Value& node);
/// An input of that call.
const Value& input_named(const Value& node, std::string_view name);
std::vector<RoutineInput> inputs_of(const Value& node);
/// Another result of that call, as a new node.
Value sibling_of(const Value& node, int result);

/// The node that must be in memory for a routine to read `input`, if any.
Value storage_for(const Value& input);

}  // namespace castiron::ir
