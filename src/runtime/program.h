// What the compiler hands to the runtime: everything in an engine except the values of its weights.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/script.h"
#include "base/signature.h"

namespace castiron {

/// Every buffer that a step sees is dense and row-major. Inputs and outputs are aligned to 16 bytes, and the
/// rest to 256.
constexpr int kTensorAlignment = 16;
constexpr int kBufferAlignment = 256;

/// A tensor inside a buffer. The offset and strides count elements; the stride of an axis of size 1 is
/// arbitrary.
struct View {
  Buffer buffer;
  DType dtype = DType::Float32;
  Expr offset;
  Shape shape;
  Shape strides;
};

/// Where windows start along an axis: at every `stride`th position from `first` to its size - 1 + `last`.
struct WindowStarts {
  int first = 0;
  int last = 0;
  int stride = 1;
};

/// A CUtensorMap over `view`, whose last axis has stride 1, with the 128-byte swizzle and zero fill.
struct TensorMap {
  View view;
  std::vector<int> box;  ///< In the view's axis order, outermost first.
  /// One for each axis between the first and the last makes this an im2col map, whose box is {windows,
  /// channels}.
  std::vector<WindowStarts> windows = {};
  bool rounds_to_tf32 = false;  ///< Unless TF32 is forbidden where the engine runs.
};

/// An int64_t: 1 if TF32 is forbidden where the engine runs, and otherwise 0.
struct Tf32Ban {};

/// The argument of a GPU kernel that checks indices: an int to set if one is bad, or null to assert.
constexpr Buffer kFaultFlag{Space::Scratch, -1};

/// One kernel parameter: a pointer, an int64_t or a CUtensorMap.
using Argument = std::variant<Buffer, Expr, TensorMap, Tf32Ban>;

/// What a CPU kernel returns. It finishes its range safely after a fault.
enum class KernelStatus : uint8_t { Ok, IndexOutOfRange, DivisionByZero };

/// A CPU kernel does work items [begin, end). `buffers` and `sizes` hold its Buffer and Expr arguments, in
/// order.
using CpuKernel = int(void* const* buffers, const int64_t* sizes, int64_t begin, int64_t end);

struct Kernel {
  std::string symbol;
  std::string kind;  ///< For reports: "loop", "reduction", "matmul" or "attention".
  int module = 0;    ///< Into Program::modules.

  // GPU only.
  int threads = 0;
  int shared_bytes = 0;  ///< Dynamic shared memory.
  int registers = 0;
  int spill_bytes = 0;
  /// The kernel executes `griddepcontrol.wait` before it touches anything but weights, so it may be launched
  /// with programmatic stream serialization after another kernel of its plan.
  bool waits_for_predecessor = false;
};

struct KernelStep {
  int kernel = 0;
  std::vector<Argument> arguments;
  Expr work_items;     ///< Blocks of a one-dimensional grid, or items to share among CPU threads.
  Expr item_cost = 1;  ///< CPU only: elements that one item touches, to judge whether threads pay.
};

/// Makes a MatmulStep an ir::GroupedMatmul, which only the CPU runs this way.
struct MatmulGroups {
  View ends;
  bool cuts_depth = false;  ///< Otherwise the rows.
};

/// out[b, m, n] = sum over k of a[b, m, k] * b[b, n, k], plus bias[n], by oneDNN or cuBLASLt.
/// `a` and `b` share a dtype. Each is row- or column-major, with a leading dimension that covers the other
/// axis, and any batch stride, zero included. `out` is dense, of that dtype or float32, and `bias` is dense,
/// of `out`'s. Sums are float32 or wider throughout. CPU: float32, and bfloat16 from x86-64-v4 on. GPU: every
/// float dtype.
struct MatmulStep {
  View a;
  View b;
  std::optional<View> bias;
  View out;
  bool allow_tf32 = false;
  std::optional<MatmulGroups> groups = {};
};

struct Step {
  std::string label;  ///< The exported nodes that it computes. This is the user's text.
  std::variant<KernelStep, MatmulStep> action;
  // Only for reports: the least that it must move and compute, and how it depends on other steps.
  Expr bytes = 0;
  Expr operations = 0;
  std::vector<Buffer> reads = {};
  std::vector<Buffer> writes = {};
  /// It is skipped at other sizes. Neighbouring steps may do the same work, each for the sizes that it suits.
  Expr condition = 1;
};

/// Steps that run in order.
struct Plan {
  Expr condition = 1;  ///< The sizes that it is meant for.
  std::vector<Step> steps;
  std::vector<Expr>
      scratch_bytes;  ///< Of each Scratch buffer. Steps already share them where lifetimes allow.
};

/// What a script computes in one go. In its plans, Input buffer `i` is variable `i`, and Output buffer `i` is
/// `outputs[i]`.
struct Stage {
  std::vector<Plan> plans;
  std::vector<script::Variable> outputs;
};

struct Target {
  enum class Device : uint8_t { Cpu, Cuda };

  Device device = Device::Cpu;
  /// "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64"; or "sm_80", "sm_90" and so on; or
  /// "compute_80" and so on, for PTX that the driver compiles for that GPU or any later one.
  std::string architecture;
};

struct Program {
  Target target;
  Signature signature;

  /// Machine code: shared objects for the CPU, cubins or PTX for a GPU.
  std::vector<std::string> modules;
  std::vector<Kernel> kernels;

  /// GPU only: the kernel of src/cuda/kernels/strided_copy.cuh, for tensors that are not dense and aligned.
  std::optional<int> strided_copy_kernel;

  std::vector<int64_t> weight_bytes;  ///< Of each Weight buffer; some are zero.
  std::vector<int64_t> state_bytes;   ///< Of each State buffer.
  /// Where each of `signature.weights` is kept. The view is static and has the weight's elements in row-major
  /// order, though perhaps more axes. Packing only permutes and joins, so one strided copy stores a weight
  /// and another reads it back.
  std::vector<View> placements;

  /// Fills the Weight buffers that are computed from others. It runs whenever weights have been stored.
  Plan prepare;
  /// What a call does before its last plan. Most programs have none.
  script::Block script;
  std::vector<Stage> stages;
  /// A call ends with the first plan whose condition holds. The last one's always does.
  std::vector<Plan> plans;

  /// The same model for other GPUs. They have no signature or modules of their own: this program's serve all.
  std::vector<Program> other_targets;
};

}  // namespace castiron
