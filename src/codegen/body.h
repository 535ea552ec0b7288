// A kernel's body: the scalar instructions that compute one element, in terms of the kernel's loop variables.
// It says nothing about loops; each back end puts an instruction where the variables that it uses are known.
#pragma once

#include <bitset>
#include <cstdint>
#include <vector>

#include "plan/schedule.h"

namespace castiron {

/// Variables below this id are the kernel's. In an index, `kLoopVariables + i` is the result of instruction
/// `i`.
constexpr int kLoopVariables = 4;

struct Instruction {
  enum class Kind : uint8_t {
    Constant,
    Index,        ///< The value of `index`.
    Load,         ///< Element `index` of `buffer`.
    Compute,      ///< `op` on the operands.
    Reduce,       ///< `reduction` of the operand over the row.
    Accumulator,  ///< The matmul's element, in an epilogue. `index` is 1 for the second of a pair.
    Store,        ///< The first operand to element `index` of `buffer`.
  };

  Kind kind = Kind::Constant;
  /// A value of a half type is held as a float, and has only been rounded if it is a constant, load or cast.
  DType dtype = DType::Float32;
  std::vector<int> operands = {};  ///< Earlier instructions, including those that `index` uses.
  ir::Scalar constant = {};
  ir::ScalarOp op = {};
  ir::ReduceOp reduction = {};
  Expr index = {};
  int buffer = 0;  ///< Into Body::buffers.

  std::bitset<kLoopVariables> variables = {};  ///< The loop variables that the result changes with.
};

struct BodyBuffer {
  Buffer buffer;
  DType dtype = DType::Float32;
  bool written = false;
};

struct Body {
  std::vector<BodyBuffer> buffers;
  std::vector<Instruction> instructions;
  int result = 0;  ///< What it computes or, of a group, the last store.

  /// The position of `buffer` in `buffers`, where it is added if need be.
  int use(const BodyBuffer& buffer);
};

/// Where in its domain a body is evaluated, as expressions of the loop variables.
struct Point {
  Shape coordinates;
  Expr column = 0;  ///< The position along the row. Reductions run over the variables in it.
};

/// Computes a group's value at `point`, and stores it.
Body lower_group(const Group& group, const Schedule& schedule, const Point& point);

/// The same, added to a body that other groups may share. Returns the stores.
std::vector<int> lower_group_into(Body& body, const Group& group, const Schedule& schedule,
                                  const Point& point);

struct MemberPoint {
  const Group* member;
  Shape coordinates;
};

/// Stores members of a grouped matmul's step, each at one or more places. None is read back from memory.
Body lower_members(const Group& step, const Schedule& schedule, std::span<const MemberPoint> points,
                   const Expr& summed_column);

/// Computes an element of a value that was fused into a kernel's operand, such as an attention mask.
Body lower_operand(const ir::Value& value, const Schedule& schedule, const Point& point);

}  // namespace castiron
