#!/bin/sh
# Runs the tests of each family of GPU kernels under compute-sanitizer's memcheck. Arguments go to pytest.
set -eu
cd "$(dirname "$0")"

# Each tensor is then an allocation of its own, so that a step beyond its end is seen.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1
exec compute-sanitizer --tool memcheck --error-exitcode 1 --kernel-name kernel_substring=castiron \
  --target-processes all --report-api-errors no --padding 256 \
  python3 -m pytest --quiet -k "not cpu" \
  test_matmul.py test_tf32.py test_convolution.py test_attention.py test_attention_masks.py test_size_bands.py \
  test_loops.py test_rows.py test_in_place.py test_merging.py \
  test_grouped_mlp.py test_grouped_wgrad.py test_quantize.py \
  test_compress.py test_top_k.py test_indexer.py test_sparse_attention.py test_block_sparse_attention.py "$@"
