// The parts that all generated GPU kernels share.
#pragma once

#include <functional>
#include <string>

#include "codegen/body_printer.h"
#include "codegen/generator.h"

namespace castiron::cuda {

// A thread takes a chunk of neighbouring elements, its lanes, so that it can load and store them as vectors.
constexpr int kChunk = 2;
constexpr int kLane = 3;
// In a reduction, a chunk may be several such runs, far enough apart for a warp's loads of each to adjoin.
constexpr int kRun = 1;

/// The most lanes, up to `most`, into which `columns` always divides.
int lanes_for(const Expr& columns, int most);

/// The column of a lane, as an expression of the two variables above.
Expr lane_column(const Expr& columns, int lanes);

/// Prints a body for one chunk: what the lanes share, and vector loads, outside the loop over the lanes.
/// A copy continues in a nested block.
class ChunkPrinter {
 public:
  ChunkPrinter(BodyPrinter& printer, int lanes, int runs = 1)
      : printer_(&printer), lanes_(lanes), runs_(runs) {}

  /// Of what `result` needs, all that can be done here and now and that `allowed` accepts.
  std::string outside_lanes(int result, const std::function<bool(const Instruction&)>& allowed);
  std::string outside_lanes(int result);

  /// A loop over the lanes that computes `result` and then runs `use`.
  std::string over_lanes(int result, std::string_view use) const;

  /// Computes the body's result and stores it, if `condition` holds.
  std::string store(std::string_view condition) const;
  /// The same for any store instruction.
  std::string store(int id, std::string_view condition) const;

  /// Notes that the caller has printed instruction `id`.
  void mark_printed(int id) { scope_.insert(id); }

  /// Notes that the caller has defined `v<id>.elements`, with instruction `id`'s value for each lane.
  void mark_printed_by_lane(int id);
  /// Notes that the caller defines the vector "v<id>" for a load, before any loop over the lanes.
  void mark_loaded(int id) { vectors_.insert(id); }

  /// Has vectors loaded by `function<Vector>(address)`.
  void load_with(std::string_view function) { load_function_ = function; }

 private:
  /// The position of the first lane, if an access is contiguous and aligned.
  std::optional<Expr> vector_start(const Instruction& access) const;
  bool is_shared_by_lanes(const Instruction& instruction) const;
  std::string over_runs(const std::string& statements) const;
  std::string over_lanes_of_run(int result, std::string_view use) const;
  std::string store_run(int id, std::string_view condition) const;

  BodyPrinter* printer_;
  int lanes_;
  int runs_;
  std::string_view load_function_;
  BodyPrinter::Scope scope_;
  std::set<int> vectors_;  ///< Loads that are in scope as vectors.
  std::set<int> by_lane_;  ///< Those in `scope_` that have a value for each lane.
};

struct KernelFrame {
  std::string_view kind;
  std::string_view header;  ///< In src/cuda/kernels.
  std::string definitions = {};
  /// The first parameters, each followed by a comma, and their arguments. The body's come after.
  std::string parameters = {};
  std::vector<Argument> arguments = {};
  std::string statements;

  Expr blocks;
  int threads = 0;
  int blocks_at_once = 1;  ///< How many must fit on a multiprocessor, which bounds their registers.
  int shared_bytes = 0;
  int cluster_blocks = 1;  ///< It must divide `blocks`.
};

/// Call it once everything has been printed, since that decides the parameters and the width of indices.
GeneratedStep assemble(const KernelFrame& frame, const BodyPrinter& printer);

}  // namespace castiron::cuda
