// A group becomes one step. It stores a value, and recomputes all between that and the stored ones behind it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace castiron {

/// A group with reductions works row by row. Its first `rank` axes pick the row; the others, if they have
/// more than one element, run along it.
struct Rows {
  int rank = 0;
  Expr length;

  bool operator==(const Rows&) const = default;
};

struct Group {
  ir::Value value;
  /// The stored node that it fills: `value`, a concatenation that this is part of, or a scatter of it.
  ir::Value destination;
  Expr position;   ///< Of each element of `value` within `destination`, in a scatter's own variables.
  ir::Value base;  ///< A scatter's: the stored node whose memory it writes to.

  std::optional<Rows> rows;
  /// The matmul, convolution, attention, scan, sort, scatter or routine that the group is built around.
  /// `value` is the epilogue of a convolution or fused matmul, the updates of a scatter, and otherwise the
  /// anchor itself.
  ir::Value anchor;
  /// The epilogue combines each column in the first half of the matmul with its partner in the second, as a
  /// gated MLP does.
  bool pairs_columns = false;
  /// A grouped matmul's columns may instead pair up in alternating runs, and it says how long those are.
  int64_t paired_run = 0;
  Expr anchor_position;  ///< Within `anchor_shape()`, of what each element of `value` reads; one-to-one.
  /// If the anchor is a routine's result: all of that routine's results, in order.
  std::vector<ir::Value> results;

  std::vector<ir::Value> reads;  ///< The sources and stored nodes that it reads.
  /// Those of which an element needs more than what lies at its own position.
  std::vector<ir::Value> reads_elsewhere;
  std::vector<std::string> origins;  ///< Of the nodes that it computes, last first.

  // See plan/merge.h. The reads and origins above include theirs.
  ir::Value by_product;         ///< A node of as many elements as `value`, which it computes and stores too.
  std::vector<Group> siblings;  ///< Elementwise groups that run in the same kernel, in no order.

  /// `results` if it has any, and otherwise `destination`.
  std::vector<ir::Value> destinations() const;
  /// Itself and its siblings.
  std::vector<const Group*> members() const;
  /// Whether it is a loop or a scatter, in which one thread alone handles each element.
  bool is_elementwise() const { return !rows && (!anchor || base); }
  /// The anchor's, but with a pair of columns counted as one.
  Shape anchor_shape() const;
};

/// A matmul's shape, with each pair of columns counted as one.
Shape halve_columns(Shape shape);

/// Unlike ir::stored, this always makes a node of its own.
ir::Value copy_of(const ir::Value& value);

bool has(const std::vector<ir::Value>& values, const ir::Value& value);

using LastReaders = std::unordered_map<const ir::Node*, const Group*>;
LastReaders last_readers_in(const std::vector<Group>& groups);

}  // namespace castiron
