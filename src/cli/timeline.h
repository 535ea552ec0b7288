// Records which steps a call runs, and when.
#pragma once

#include <castiron/engine.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace castiron::cli {

struct TimedStep {
  const Step* step = nullptr;
  int64_t bytes = 0;
  int64_t operations = 0;
  // In microseconds, from the start of the first step.
  double start = 0;
  double end = 0;
};

class Timeline {
 public:
  /// For `make_engine`. The timeline must outlive the engine.
  std::unique_ptr<LoadedCode> watch(std::unique_ptr<LoadedCode> code, const Program& program);

  /// The steps of one call, which `call_and_wait` makes. It is called more than once.
  std::vector<TimedStep> record(const Engine& engine, const std::function<void()>& call_and_wait);

 private:
  std::vector<TimedStep>* recording_ = nullptr;
};

}  // namespace castiron::cli
