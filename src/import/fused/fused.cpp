#include "import/fused/fused.h"

namespace castiron::aten {

void define_fused(Operators& ops) {
  define_block_sparse_attention(ops);
  define_compressor(ops);
  define_block_scaling(ops);
  define_expert_routing(ops);
  define_grouped_mlp(ops);
  define_grouped_wgrad(ops);
  define_indexer(ops);
  define_sparse_attention(ops);
}

}  // namespace castiron::aten
