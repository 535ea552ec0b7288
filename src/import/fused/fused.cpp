#include "import/fused/fused.h"

namespace castiron::aten {

void define_fused([[maybe_unused]] Operators& ops) {}

}  // namespace castiron::aten
