// Writes a program's script while its nodes are lowered.
//
// The graph stays one functional whole. An instruction that needs a value asks for it in a variable, and what
// an instruction produces comes back into the graph as a source. Only the compiler decides what each Compute
// then has to run.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/script.h"
#include "ir/graph.h"

namespace castiron {

/// A value that must have been computed when a Compute instruction ends.
struct Request {
  size_t output = 0;  ///< Its position among the graph's outputs.
  /// Where it must be. Without one, it is only computed now rather than in a branch or loop that follows.
  std::optional<int> variable;
  bool will_be_written = false;  ///< So the variable may not share its memory.
};

struct RecordedScript {
  script::Block block;
  std::vector<std::vector<Request>> requests;  ///< By Compute::stage.
  int variable_count = 0;
};

namespace aten {

class Recorder {
 public:
  /// The first variables are the program's inputs, and the graph's first outputs are the program's.
  Recorder(int input_count, size_t output_count);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() = default;

  /// The exported node that is being lowered.
  const std::string& label() const { return label_; }
  void set_label(std::string label) { label_ = std::move(label); }

  script::Variable new_variable(DType dtype, Shape shape);
  static ir::Value contents(const script::Variable& variable);

  /// A variable that holds `value` from here on.
  int store(const ir::Value& value, bool will_be_written = false);
  /// Keeps the work behind `value` out of the blocks that follow.
  void compute_now(const ir::Value& value);

  void add(script::Action action);
  /// Adds a guard, unless one that has already been passed is the same.
  void check(const Guard& guard);
  /// A 0-d int64 that is new each time that the present block runs, and differs from every other that this
  /// function returns.
  ir::Value random_key();

  /// Appends to `block` what `lower` records.
  void record_into(script::Block& block, const std::function<void()>& lower);
  bool is_nested() const { return open_.size() > 1; }

  /// Appends the requested values to the graph's outputs.
  RecordedScript finish(ir::Graph& graph) &&;

 private:
  struct OpenBlock {
    script::Block* block = nullptr;
    std::vector<Expr> checked;
    ir::Value seed;
  };

  void request(const ir::Value& value, std::optional<int> variable, bool will_be_written);

  RecordedScript script_;
  size_t output_count_;
  std::vector<ir::Value> requested_;
  std::vector<OpenBlock> open_;
  std::string label_;
  int64_t random_keys_ = 0;
};

}  // namespace aten
}  // namespace castiron
