// The compiler's one entry point.
#pragma once

#include <string>
#include <string_view>

#include "base/tf32.h"
#include "codegen/build_options.h"
#include "import/options.h"
#include "runtime/program.h"

namespace castiron {

struct CompileOptions {
  /// "cpu" for this machine's processor, or a lower level of it such as "x86-64-v2"; or GPU architectures,
  /// separated by commas: "sm_90,compute_80".
  std::string target = "cpu";
  /// Use only what every GPU has, even where the target has a tuned path.
  bool portable = false;
  Tf32 allow_tf32;
  ImportOptions import;
  BuildOptions build;
};

/// Compiles `torch.export`'s JSON. The result does not depend on the values of the weights.
Program compile(std::string_view graph_json, const CompileOptions& options);

}  // namespace castiron
