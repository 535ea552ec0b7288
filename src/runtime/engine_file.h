// The engine file, described in docs/engine-format.md. Nothing here runs its code or touches its target.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "runtime/program.h"
#include "runtime/tensors.h"

namespace castiron {

/// The file appears whole or not at all. It lacks the weights that `weights` does.
void write_engine_file(const std::filesystem::path& path, const Program& program,
                       const WeightSource& weights);

/// A mapped engine file. Opening checks everything but the weights, each of which is checked when it is read.
class EngineFile {
 public:
  explicit EngineFile(const std::filesystem::path& path);

  const Program& program() const { return program_; }
  /// The original weight, dense, in the mapping. Empty if the file was saved without it.
  std::optional<Tensor> weight(const std::string& name) const;
  /// The same, while this object lives.
  WeightSource weights() const;

 private:
  struct Sections;

  std::shared_ptr<const Sections> sections_;
  Program program_;
};

}  // namespace castiron
