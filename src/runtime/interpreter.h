// Runs a program's script: see base/script.h.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "runtime/frame.h"
#include "runtime/stage_cache.h"

namespace castiron {

/// Part of a context, whose scratch memory its stages use.
class Interpreter {
 public:
  using Finish = std::function<void(std::span<const int64_t> sizes, std::span<std::byte* const> variables)>;

  Interpreter(const EngineState& engine, Arena& scratch);

  void seed(uint64_t seed) { generator_.seed(seed); }

  /// Runs the script, and then `finish`, while the variables that are left still live.
  void run(std::span<const int64_t> sizes, std::span<std::byte* const> inputs, Stream stream,
           const Finish& finish);

 private:
  void run(const script::Block& block, Frame& frame);
  void run(const script::Instruction& instruction, Frame& frame);
  void compute(int stage, Frame& frame);
  Tensor draw_seed(const Frame& frame);

  const EngineState* engine_;
  Arena* scratch_;
  std::vector<StageCache> stages_;
  Pool pool_;
  std::mt19937_64 generator_{std::random_device()()};
  /// The label of an instruction that waits for the device.
  std::optional<std::string> reads_device_at_;
};

}  // namespace castiron
