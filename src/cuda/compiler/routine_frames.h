// Builds the frames of routines' kernels for any GPU. routine_sm90.h has those for sm_90.
#pragma once

#include "codegen/routine_text.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 4 * kWarpThreads;
constexpr int kRowsOfWarp = 16;

// The sizes of types in src/cuda/kernels. A kernel checks that its memory fits.
constexpr int kTradedBytes = 4096;
constexpr int kStatisticsBytes = 8;
/// Of SharedRows as wide as `x`.
int shared_rows_bytes(const ir::Value& x, int rows);

/// Whether the last axis of `x` is a multiple of `step`, up to `most`.
bool has_width(const ir::Value& x, int step, int most);
int width_of(const ir::Value& x);

/// Each warp calls `function` with `call` and an item.
KernelFrame frame_of_items(RoutineText& routine, std::string_view header, std::string_view function);

/// Blocks of kBlockThreads call `function` with `call`.
KernelFrame frame_on_warps(std::string_view header, std::string_view function, const Expr& blocks,
                           int shared_bytes);

}  // namespace castiron::cuda
