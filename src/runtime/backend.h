// What the runtime asks of a back end. Each is a module of its own, opened when first needed, so that a CPU
// user needs no CUDA library and a GPU user no oneDNN.
#pragma once

#include <castiron/engine.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "runtime/program.h"
#include "runtime/strided_copy.h"

namespace castiron {

/// Where the buffers are during one call. From call to call of one BoundPlan, only the inputs, the outputs
/// and `scratch` move, and `workspace` and the weights that are streamed into it move with `scratch`.
struct Addresses {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::span<std::byte* const> weights;
  std::span<std::byte* const> state;
  std::byte* scratch = nullptr;
  std::span<const int64_t> scratch_offsets;
  std::byte* workspace = nullptr;
  std::byte* fault_flag = nullptr;

  std::byte* of(Buffer buffer) const {
    switch (buffer.space) {
      case Space::Input: return inputs[buffer.index];
      case Space::Output: return outputs[buffer.index];
      case Space::Weight: return weights[buffer.index];
      case Space::State: return state[buffer.index];
      default: return buffer == kFaultFlag ? fault_flag : scratch + scratch_offsets[buffer.index];
    }
  }
};

/// The base of an interface whose objects are held by pointer.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  Interface(Interface&&) = delete;
  Interface& operator=(Interface&&) = delete;
  virtual ~Interface() = default;
};

/// A plan with everything worked out for one choice of sizes. One thread uses it at a time.
class BoundPlan : public Interface {
 public:
  /// Memory that its libraries need while it runs.
  virtual size_t workspace_bytes() const = 0;
  /// Whether a setting that it was bound under has changed, so that it must be bound again.
  virtual bool is_stale() const { return false; }
  virtual void run(const Addresses& addresses, Stream stream) = 0;
};

/// A program's machine code, loaded on one device. The program outlives it, and it outlives its bound plans.
class LoadedCode : public Interface {
 public:
  /// `plan` is one of the program's own.
  virtual std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const = 0;
  virtual void copy(const StridedCopy& copy, Stream stream) const = 0;
  virtual void fill_with_zeros(std::byte* memory, size_t bytes, Stream stream) const = 0;
  /// Copies to or from the host in the order of `stream`, and waits for that.
  virtual void transfer(void* to, const void* from, size_t bytes, Stream stream) const = 0;
  /// Whether work on `stream` is being recorded, to run again later with the same addresses.
  virtual bool is_capturing(Stream stream) const = 0;
};

/// Throws if the target's code cannot run on the device. Every module exports one as "castiron_load_code".
using LoadCode = LoadedCode*(const Program& program, int device);

/// Copies that run in order, beside the work of a stream.
class CopyQueue : public Interface {
 public:
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  /// Later copies wait for the work that is on `stream` now.
  virtual void wait_for(Stream stream) = 0;
  /// Later work on `stream` waits for the copies so far.
  virtual void hold_up(Stream stream) = 0;
};

/// A GPU and its memory.
class Gpu : public Interface {
 public:
  virtual std::string architecture() const = 0;
  virtual std::shared_ptr<void> allocate(size_t bytes) const = 0;
  /// Host memory that the GPU's kernels and copy engines reach at the same address.
  virtual std::shared_ptr<void> allocate_pinned(size_t bytes) const = 0;
  virtual std::unique_ptr<CopyQueue> make_copy_queue() const = 0;
  /// Copies to or from the host in the order of the default stream, and waits for that.
  virtual void transfer(void* to, const void* from, size_t bytes) const = 0;
  virtual void synchronize() const = 0;
};

/// The result lives as long as the process. The CUDA module exports one as "castiron_open_gpu".
using OpenGpu = const Gpu*(int device);

std::unique_ptr<LoadedCode> load_code(const Program& program, int device);
const Gpu& open_gpu(int device);

}  // namespace castiron
