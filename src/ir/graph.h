// The tensor graph: an immutable, functional DAG over a few primitives.
//
// Values have no strides and never alias; the importer has already turned views and writes into new values.
// Nodes are made by the functions in ir/builder.h. One that no output or write reaches is dead, and is freed.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/signature.h"
#include "ir/scalar_op.h"

namespace castiron::ir {

// In the index expressions below, variable `i` is the result's coordinate along axis `i`.

/// The contents of a buffer when the call begins.
struct Source {
  Buffer buffer;
  bool operator==(const Source&) const = default;
};

/// The same value everywhere.
struct Constant {
  Scalar value;
  bool operator==(const Constant& other) const;  // By bits: -0.0 is not 0.0.
};

/// An int64 tensor whose elements are an expression of their coordinates and the sizes.
struct Iota {
  Expr value;
  bool operator==(const Iota&) const = default;
};

/// Inputs have the result's shape.
struct Elementwise {
  ScalarOp op;
  bool operator==(const Elementwise&) const = default;
};

/// result[i...] = input[index...]: every view and broadcast.
struct Reindex {
  Shape index;
  bool operator==(const Reindex&) const = default;
};

/// A Reindex of the first input that also reads data: variable `rank + j` is the element of input `1 + j`,
/// an int64 tensor of the result's shape whose values are known to be in range.
struct Gather {
  Shape index;
  bool operator==(const Gather&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// The first input, with the second written over positions `start`, `start + step`, ... of one axis.
struct Overwrite {
  int axis = 0;
  Expr start;
  Expr step;
  bool operator==(const Overwrite&) const = default;
};

/// The first input, with each element of the second sent to `index`. Here the variables are the second
/// input's coordinates, and one more: the element of an optional third input, an int64 tensor of the second's
/// shape whose values are known to be in range. Elements replace what is there, or are combined with it.
struct Scatter {
  /// Whether elements can meet. Only those on one line along `axis` can, and they arrive in order.
  enum class Repeats : uint8_t { None, Adjacent, Anywhere };

  Shape index;
  std::optional<ReduceOp> combine;
  Repeats repeats = Repeats::None;
  int axis = 0;
  bool operator==(const Scatter&) const = default;
};

/// The running reduction along the last axis, each element included.
struct Scan {
  ReduceOp op;
  bool operator==(const Scan&) const = default;
};

/// The int64 positions that put the last axis in order. It is stable, and NaN counts as the greatest.
struct Argsort {
  bool descending = false;
  bool operator==(const Argsort&) const = default;
};

/// A window that slides along one axis. Negative padding crops.
struct Window {
  Expr stride = 1;
  Expr dilation = 1;
  Expr pad_before = 0;
  Expr pad_after = 0;
  bool operator==(const Window&) const = default;
};

/// x[batch, positions..., channels] and weight[filters, taps..., channels / groups], with an optional
/// bias[filters], give [batch, positions..., filters].
struct Convolution {
  std::vector<Window> windows;
  int64_t groups = 1;
  /// The windows slide over the result instead, one for each position of x, and add up where they overlap.
  bool transposed = false;
  /// `tile_convolutions` has laid out the operands. Its epilogue then sees one tile of filters at a time.
  bool tiled = false;
  bool operator==(const Convolution&) const = default;
};

/// Reduces and removes the last axis.
struct Reduce {
  ReduceOp op;
  bool operator==(const Reduce&) const = default;
};

/// a[batch, m, k] and b[batch, n, k], with an optional bias[n] of the result's dtype, give [batch, m, n].
struct Matmul {
  bool fused = false;  ///< Runs on the target's own kernel, which takes the ops after it as an epilogue.
  /// Set where it stands for a convolution, whose rules then decide this.
  std::optional<bool> allows_tf32 = {};
  bool operator==(const Matmul&) const = default;
};

/// A matmul with one axis cut into groups at ends[groups]. Those are int64, do not fall and are not negative.
/// One beyond the axis stands for its end.
struct GroupedMatmul {
  enum class Axis : uint8_t {
    Rows,   ///< a[1, m, k] and b[groups, n, k] give [1, m, n]. Rows after the last group are zero.
    Depth,  ///< a[1, m, k] and b[1, n, k] give [groups, m, n]: the sum over each group's part of k.
  };

  Axis axis = Axis::Rows;
  bool fused = false;  ///< As a Matmul's.
  bool operator==(const GroupedMatmul&) const = default;
};

/// q[batch, queries, heads, d], k[batch, keys, kv_heads, d] and v[batch, keys, kv_heads, dv], with an
/// optional additive bias[batch, heads, queries, keys], give [batch, queries, heads, dv]. A fully masked row
/// gives zeros. `find_key_ranges` may add a fifth input, [batch, heads, queries], that limits each query's
/// keys.
struct Attention {
  double scale = 1;
  bool causal = false;  ///< Query `i` sees keys 0 to `i`.
  bool operator==(const Attention&) const = default;
};

struct RoutineCall;

/// One result of a hand-written kernel: see ir/routine.h. Nodes that share a call and its inputs are one
/// step.
struct Routine {
  std::shared_ptr<const RoutineCall> call;
  int result = 0;
  bool operator==(const Routine& other) const;
};

/// Its input, held in memory in row-major order. This is how a pass chooses a layout.
struct Stored {
  bool operator==(const Stored&) const = default;
};

using Op =
    std::variant<Source, Constant, Iota, Elementwise, Reindex, Gather, Concat, Overwrite, Scatter, Scan,
                 Argsort, Convolution, Reduce, Matmul, GroupedMatmul, Attention, Routine, Stored>;

struct Node;

/// A shared handle to a node. Handles compare by identity.
class Value {
 public:
  Value() = default;
  /// Makes a node as given, unchecked. Prefer the builder.
  Value(Op op, DType dtype, Shape shape, std::vector<Value> inputs);

  const Node* operator->() const { return node_.get(); }
  const Node* node() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }
  auto operator<=>(const Value&) const = default;

  DType dtype() const;
  const Shape& shape() const;
  int rank() const;
  const Expr& size(int axis) const;  ///< A negative axis counts from the end.
  const Value& input(int position) const;

  /// The node's op if it is a `Kind`, or null.
  template <class Kind>
  const Kind* as() const;

 private:
  friend struct Node;
  friend void set_origin(const Value& value, const std::string& origin);

  std::shared_ptr<Node> node_;
};

struct Node {
  Node(Op op, DType dtype, Shape shape, std::vector<Value> inputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  Op op;
  DType dtype;
  Shape shape;
  std::vector<Value> inputs;
  std::string origin;  ///< The exported node that it came from. Only for reports.
};

template <class Kind>
const Kind* Value::as() const {
  return std::get_if<Kind>(&node_->op);
}

/// Names `value`, and the nodes behind it, where they have no origin yet.
void set_origin(const Value& value, const std::string& origin);

/// The contents of an Input, State or Weight buffer after the call.
struct Write {
  Buffer target;
  Value value;
};

struct Graph {
  std::vector<Value> outputs;
  std::vector<Write> writes;
};

/// The outputs, then the written values.
std::vector<Value> results_of(const Graph& graph);

/// The live nodes, inputs before their users.
std::vector<Value> sorted_nodes(const Graph& graph);

/// For each node, the live nodes that read it; one that reads it twice is listed twice. An output or write
/// counts as an empty Value.
using Users = std::unordered_map<const Node*, std::vector<Value>>;
Users users_of(const Graph& graph);

/// Rebuilds the graph from its sources up. `rule` gets each node on its rebuilt inputs, and the node as it
/// was, and returns the first or a replacement of the same dtype and shape.
Graph rewrite(const Graph& graph, const std::function<Value(const Value& node, const Value& original)>& rule);

std::string to_string(const Graph& graph);

}  // namespace castiron::ir
