// The lowerings of Castiron's own operators, torch.ops.castiron.*.
#pragma once

#include "import/operators.h"

namespace castiron::aten {

void define_fused(Operators& ops);

// The families that it adds.
void define_block_sparse_attention(Operators& ops);
void define_compressor(Operators& ops);
void define_block_scaling(Operators& ops);
void define_expert_routing(Operators& ops);
void define_grouped_mlp(Operators& ops);
void define_grouped_wgrad(Operators& ops);
void define_indexer(Operators& ops);
void define_sparse_attention(Operators& ops);

}  // namespace castiron::aten
