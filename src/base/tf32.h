#pragma once

namespace castiron {

/// Which float32 products on a GPU may round their operands to TF32. PyTorch has a flag for each.
struct Tf32 {
  bool matmuls = false;
  bool convolutions = false;
};

}  // namespace castiron
