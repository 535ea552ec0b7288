// The size symbols of a program, and the guards that it is only valid under.
//
// A lowering computes its result's shape from its operands', and that shape is the one kept: the recorded one
// was simplified on the assumption that every size is at least 2, and may be wrong at 1. So two sizes that
// PyTorch knew to be equal can differ in form here. The example inputs then tell what PyTorch did (matched,
// broadcast or squeezed), and a guard confines the engine to the sizes at which it would do the same.
//
// A size that depends on data has no example. It gets an invented one, is never taken for 1, and the guards
// on it are checked by the script, once it is known.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/signature.h"
#include "import/exported.h"
#include "ir/graph.h"

namespace castiron::aten {

class Recorder;

class Sizes {
 public:
  /// Takes the symbols from the inputs' shapes, and the guards from the program's ranges and guard code.
  Sizes(const exported::Program& program, Recorder& recorder);

  Recorder& recorder() const { return *recorder_; }

  const std::vector<SizeSymbol>& symbols() const { return symbols_; }
  const std::vector<Guard>& guards() const { return guards_; }

  struct Symbol {
    int id = 0;
    Expr value;
  };
  /// A symbol for the script to bind, named after the node that is being lowered.
  Symbol new_symbol(Range range, std::optional<int64_t> example = {});
  bool depends_on_data(const Expr& size) const;
  /// If `recorded` is one of export's own symbols for data, and a new one, it stands for `size` from here on.
  void learn(const exported::SymInt& recorded, const Expr& size);
  /// What export knows about such a symbol.
  Range recorded_range(const exported::SymInt& recorded) const;

  /// Empty if it has a symbol that has not been learnt, or is not integer arithmetic.
  std::optional<Expr> try_parse(const exported::SymInt& recorded) const;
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

  bool is_one_in_example(const Expr& size) const;
  Expr symbol_named(std::string_view name) const;

  Recorder* recorder_;
  const std::map<std::string, exported::Bounds>* exported_ranges_;
  std::vector<SizeSymbol> symbols_;
  std::map<std::string, Expr, std::less<>> by_exported_name_;
  std::vector<Guard> guards_;
};

}  // namespace castiron::aten
