#include "cuda/compiler/wgmma_text.h"

#include <fmt/core.h>

namespace castiron::cuda {
namespace {

// The sums are operands 0 up to `columns / 2`, and the `inputs` follow. `operands` comes after the sums in
// the instruction, and may use the predicate `p`, which is whether `accumulates` is not zero.
std::string wgmma(DType dtype, int columns, std::string_view accumulates, std::string_view operands,
                  std::string_view inputs) {
  std::string sums;
  std::string outputs;
  for (int i = 0; i < columns / 2; ++i) {
    sums += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    outputs += fmt::format("{}\"+f\"(sums[{}])", i == 0 ? "" : ", ", i);
  }
  const std::string_view half_type = dtype == DType::Float16 ? "f16" : "bf16";
  const bool is_tf32 = dtype == DType::Float32;
  return fmt::format(
      "asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, {0}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{1}k{7}.f32.{2}.{2} {{{3}}}, {4}; }}\"\n: {5}\n: {6});",
      accumulates, columns, is_tf32 ? "tf32" : half_type, sums, operands, outputs, inputs, is_tf32 ? 8 : 16);
}

}  // namespace

std::string wgmma_of_tiles(DType dtype, int columns, bool transposes_a, bool transposes_b) {
  const int a = columns / 2;
  const std::string transposes =
      is_half(dtype) ? fmt::format(", {:d}, {:d}", transposes_a, transposes_b) : "";
  return wgmma(dtype, columns, fmt::format("%{}", a + 2),
               fmt::format("%{}, %{}, p, 1, 1{}", a, a + 1, transposes),
               R"("l"(a), "l"(b), "r"(accumulate))");
}

std::string wgmma_of_fragments(DType dtype, int columns) {
  const int a = columns / 2;
  return wgmma(dtype, columns, "1",
               fmt::format("{{%{}, %{}, %{}, %{}}}, %{}, p, 1, 1, 1", a, a + 1, a + 2, a + 3, a + 4),
               R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))");
}

}  // namespace castiron::cuda
