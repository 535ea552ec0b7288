// The size symbols of a program, and the guards that it is only valid under.
//
// A lowering computes its result's shape from its operands', and that shape is the one kept: the recorded one
// was simplified on the assumption that every size is at least 2, and may be wrong at 1. So two sizes that
// PyTorch knew to be equal can differ in form here. The example inputs then tell what PyTorch did (matched,
// broadcast or squeezed), and a guard confines the engine to the sizes at which it would do the same.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/signature.h"
#include "import/exported.h"
#include "ir/graph.h"

namespace castiron::aten {

class Sizes {
 public:
  /// Takes the symbols from the inputs' shapes, and the guards from the program's ranges and guard code.
  explicit Sizes(const exported::Program& program);

  const std::vector<SizeSymbol>& symbols() const { return symbols_; }
  const std::vector<Guard>& guards() const { return guards_; }

  Expr parse(const exported::SymInt& recorded) const;
  Shape parse(const std::vector<exported::SymInt>& recorded) const;
  /// The value at the example inputs.
  int64_t example(const Expr& size) const;
  int64_t example(const exported::SymInt& recorded) const;
  /// For messages.
  std::string text(const Expr& size) const;
  std::string text(const Shape& shape) const;

  /// Adds a guard, unless `condition` always holds. Fails if the example inputs break it.
  void require(const Expr& condition, const std::string& text);
  void require_equal(const Expr& a, const Expr& b);
  void require_at_most(const Expr& a, const Expr& b);
  /// Whether `size` is 1 in the example. From here on, that must hold at every call.
  bool decide_is_one(const Expr& size);

  /// `x` with exactly `shape`, whose sizes must equal its own.
  ir::Value conform(const ir::Value& x, const Shape& shape);
  Shape broadcast_shapes(const Shape& a, const Shape& b);
  /// `x`, with each size either 1 or in the form that `shape` has it, so that the builder can broadcast it.
  ir::Value align(const ir::Value& x, const Shape& shape);
  ir::Value broadcast(const ir::Value& x, const Shape& shape);

 private:
  void declare_symbols(const exported::Program& program);
  void add_range_guards(const exported::Program& program);
  void add_exported_guards(const exported::Program& program);

  std::vector<SizeSymbol> symbols_;
  std::map<std::string, Expr, std::less<>> by_exported_name_;
  std::vector<Guard> guards_;
};

}  // namespace castiron::aten
