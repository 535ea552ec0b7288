// What a back end gives the compiler.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/capabilities.h"
#include "plan/schedule.h"
#include "runtime/program.h"

namespace castiron {

struct BuildOptions;

/// C++ that defines one function, named by the macro KERNEL. Equal text means the same kernel.
struct KernelSource {
  Kernel kernel;  ///< Its symbol and module are filled in later.
  std::string text;

  /// The text with its name defined.
  std::string named_text() const;
};

struct GeneratedStep {
  KernelSource source;
  KernelStep step;  ///< Its kernel number is filled in later.
  /// Where sizes vary, other kernels may suit some of them better. Of all their conditions and this one,
  /// exactly one holds.
  Expr condition = 1;
  std::vector<GeneratedStep> alternatives = {};
};

struct Generator {
  Target target;
  Capabilities capabilities;
  /// For any group but a library matmul.
  std::function<GeneratedStep(const Group&, const Schedule&)> generate;
  /// Compiles the sources into the program's kernels, in the same order, and its modules.
  std::function<void(std::vector<KernelSource>, Program&, const BuildOptions&)> build;
};

}  // namespace castiron
