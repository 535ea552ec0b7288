// What a program does that no graph can: reading sizes from data, calling the host, branching and looping.
//
// A script works on numbered variables, each a dense tensor, and on size symbols. The first variables are the
// program's inputs. The importer writes the script, the compiler fills in its stages, and the runtime
// interprets it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/signature.h"

namespace castiron::script {

struct Variable {
  int id = 0;
  DType dtype = DType::Float32;
  Shape shape;
};

/// Runs compiled code.
struct Compute {
  int stage = 0;
};

/// Makes a variable of a buffer, without a copy. An Input buffer is another variable.
struct Borrow {
  Variable variable;
  Buffer buffer;
};

/// Makes a variable whose contents CopyRow will fill in.
struct Allocate {
  Variable variable;
};

struct CopyRow {
  int from = 0;
  int to = 0;
  Expr row;
};

/// Waits for the device, and binds a symbol to the one int64 in a variable.
struct ReadSize {
  int variable = 0;
  int symbol = 0;
};

/// Makes a variable of one fresh random int64.
struct DrawSeed {
  int variable = 0;
};

/// Reads all of its sources before it sets any target.
struct Assign {
  struct Tensor {
    int to = 0;
    int from = 0;
  };
  struct Size {
    int symbol = 0;
    Expr value;
  };

  std::vector<Tensor> tensors;
  std::vector<Size> sizes;
};

/// An argument of a host call.
struct Operand {
  struct None {};
  struct Tensor {
    int variable = 0;
  };
  struct Bool {
    Expr holds;
  };
  /// The bits of a double, so that it may be a symbol that was read from the device.
  struct Float {
    Expr bits;
  };
  struct Complex {
    Float real;
    Float imaginary;
  };
  /// The engine's own.
  struct Device {};

  std::variant<None, Tensor, Bool, Expr, Float, Complex, std::string, DType, Device, std::vector<Operand>>
      value;
};

struct CallHost {
  struct Argument {
    std::string name;
    Operand operand;
  };
  /// At most one of these is set. A float becomes a 0-d float64 variable.
  struct Result {
    std::optional<Variable> variable;
    std::optional<int> symbol;
  };

  std::string name;    ///< "mylib.scale.default".
  std::string reason;  ///< Why it was not compiled.
  std::vector<Argument> arguments;
  std::vector<Result> results;
  /// The symbols that are bound to the axes of results that have them as their size.
  std::vector<int> new_sizes;
};

struct Instruction;
using Block = std::vector<Instruction>;

struct Branch {
  Expr condition;
  Block if_true;
  Block if_false;
};

/// Runs `test`, and then `body` if the condition holds, until it does not.
struct Loop {
  Block test;
  Expr condition;
  Block body;
};

/// A Guard fails the call unless it holds.
using Action = std::variant<Compute, Borrow, Allocate, CopyRow, ReadSize, DrawSeed, Assign, Guard, CallHost,
                            Branch, Loop>;

struct Instruction {
  std::string label;  ///< The exported node that it came from. This is the user's text.
  Action action;
  std::vector<int> last_uses;  ///< The variables that nothing needs afterwards.
};

/// The blocks directly inside an instruction, in the order of the source.
std::vector<const Block*> blocks_in(const Instruction& instruction);

/// Visits each instruction, and then those inside it.
void for_each_instruction(const Block& block, const std::function<void(const Instruction&)>& visit);

}  // namespace castiron::script
