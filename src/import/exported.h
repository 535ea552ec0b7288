// torch.export's serialized program as plain structs: the part of torch/_export/serde/schema.py that we use.
#pragma once

#include <complex>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/dtype.h"

namespace castiron::exported {

/// An integer or a condition on the sizes.
struct SymInt {
  std::string text;                ///< SymPy text; empty for a constant.
  std::optional<int64_t> example;  ///< Its value at the example inputs; absent if it depends on data.
};

struct TensorRecord {
  DType dtype = DType::Float32;
  std::vector<SymInt> sizes;
  std::vector<SymInt> strides;
  SymInt storage_offset;
  std::string device;  ///< "cpu", "cuda:0".
};

/// A value that an input or an earlier node has named.
struct Reference {
  enum class Kind : uint8_t { Tensor, Int, Bool, Float };

  Kind kind = Kind::Tensor;
  std::string name;
};

enum class MemoryFormat : uint8_t { Contiguous, ChannelsLast, Preserve };

/// An argument whose value no lowering reads, such as a device.
struct Opaque {
  std::string kind;
};

struct Graph;

struct Argument {
  using None = std::monostate;
  using List = std::vector<Argument>;

  std::variant<None, Reference, bool, int64_t, double, std::complex<double>, std::string, DType, MemoryFormat,
               List, std::shared_ptr<const Graph>, Opaque>
      value;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&value);
  }
};

struct NamedArgument {
  std::string name;
  Argument argument;
};

struct Node {
  std::string name;
  std::string target;                 ///< "torch.ops.aten.add.Tensor".
  std::vector<NamedArgument> inputs;  ///< In the schema's order. Those left at their default may be absent.
  std::vector<Argument> outputs;      ///< A list of tensors is spread out.
  std::string stack_trace;
};

struct Graph {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<Node> nodes;
  std::unordered_map<std::string, TensorRecord> tensors;
  std::unordered_map<std::string, SymInt> integers;  ///< Conditions too.

  const TensorRecord& tensor(const std::string& name) const;
  const SymInt& integer(const std::string& name) const;
};

/// What an input of the top graph stands for.
struct Input {
  enum class Kind : uint8_t { User, Weight };

  Kind kind = Kind::User;
  Argument argument;
  std::string name;  ///< The placeholder's, or a weight's qualified name in the module.
  bool in_state_dict = false;
};

/// An output of the top graph. A functionalized program returns the new contents of what it writes.
struct Output {
  enum class Kind : uint8_t { User, InputWrite, WeightWrite };

  Kind kind = Kind::User;
  Argument argument;
  std::string written_name;
};

struct Bounds {
  std::optional<int64_t> lower;
  std::optional<int64_t> upper;
};

struct Program {
  Graph graph;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::map<std::string, Bounds> ranges;  ///< By symbol, or by derived size such as "2*s6 + 1".
  std::vector<std::string> guards;       ///< Python text.

  std::string in_spec;  ///< Serialized pytrees.
  std::string out_spec;
  std::vector<std::string> argument_names;
  std::map<std::string, std::vector<std::string>> namedtuple_fields;
};

Program read_program(std::string_view json);

/// Where an archive keeps one weight.
struct Payload {
  std::string file;
  std::optional<TensorRecord> record;  ///< Absent for a pickle.
};

std::map<std::string, Payload> read_payloads(std::string_view json);

}  // namespace castiron::exported
