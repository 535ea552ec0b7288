// PyTorch's mutable, aliasing tensors, expressed in the graph's immutable values.
//
// A tensor is a storage and a chain of views. Reading applies the chain to the storage's present value;
// writing sends a new value back along the chain, so that every alias sees it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ir/graph.h"

namespace castiron::aten {

struct View {
  std::function<ir::Value(const ir::Value& base)> read;
  /// `base`, with the elements that the view covers replaced by `update`, which has the view's shape.
  std::function<ir::Value(const ir::Value& base, const ir::Value& update)> write_back;
};

/// A handle: copies are the same tensor.
class Tensor {
 public:
  /// A tensor with a storage of its own.
  explicit Tensor(const ir::Value& contents);

  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }

  ir::Value read() const;
  /// `contents` has this tensor's dtype and shape.
  void write(const ir::Value& contents) const;
  bool storage_was_written() const;
  /// See ir::set_origin. This does not count as a read.
  void set_origin(const std::string& origin) const;

  Tensor view(View view) const;
  /// The tensor that this one is a view of, through any number of others, or else itself.
  Tensor storage() const;

  /// For ops such as `reshape`, which return a view or a copy depending on strides. The choice can be told
  /// only if one side is written and the other is then read; `on_observed` is called when that first happens.
  Tensor view_or_copy(View view, bool aliases, std::function<void()> on_observed) const;
  /// Whether that has happened to any view or copy that descends from the same tensor as this one.
  bool depends_on_strides() const;
  /// Makes `depends_on_strides` true, for ops that address memory.
  void observe_strides() const;

  bool operator==(const Tensor&) const = default;

 private:
  struct State;

  explicit Tensor(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace castiron::aten
