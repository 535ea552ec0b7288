// Several kernels for one step, each for the sizes that it suits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "codegen/generator.h"

namespace castiron::cuda {

/// Gives each of a row of samples one of the candidates. It uses as few candidates as will come near the
/// lowest cost at every sample, and changes between them no more than pays. The last sample's best is among
/// them.
std::vector<size_t> choose_few(size_t candidates, size_t samples,
                               const std::function<double(size_t candidate, size_t sample)>& cost);

/// Collects kernels for rising values of a size.
class Alternatives {
 public:
  explicit Alternatives(Expr size) : size_(std::move(size)) {}

  /// The kernel called `name` takes the sizes after the last that were given out, up to `most`. `generate` is
  /// called if the name is new.
  void add(int64_t most, const std::string& name, const std::function<GeneratedStep()>& generate);

  /// The last kernel that was added also takes all larger sizes.
  GeneratedStep finish() &&;

 private:
  struct Span {
    int64_t most;
    size_t kernel;
  };

  Expr size_;
  std::vector<std::string> names_;
  std::vector<GeneratedStep> kernels_;
  std::vector<Span> spans_;
};

}  // namespace castiron::cuda
