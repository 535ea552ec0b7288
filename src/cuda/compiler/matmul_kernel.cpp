#include "cuda/compiler/matmul_kernel.h"

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_config.h"
#include "cuda/compiler/matmul_epilogue.h"
#include "cuda/compiler/matmul_neighbours.h"
#include "runtime/tensor_box.h"

namespace castiron::cuda {
namespace {

// A matrix that the whole batch shares is a batch of one.
View distinct_matrices(View view) {
  if (view.strides[0] == 0) {
    view.shape[0] = 1;
  }
  return view;
}

int as_int(const Expr& constant) {
  return static_cast<int>(constant.offset());
}

TensorMap map_of_a(const ir::Value& product, const Schedule& schedule, const MatmulTiling& tiling) {
  const View view = schedule.view_of(product.input(0));
  const int rows = tiling.copied_rows;
  const int depth = tile_depth(size_of(view.dtype));
  const auto* convolution = product.as<ir::Convolution>();
  if (convolution == nullptr) {
    return {distinct_matrices(view), {1, box_up_to(rows), depth}};
  }
  TensorMap map{view, {rows, depth}};
  for (const int axis : {0, 1}) {
    const ir::Window& window = convolution->windows[axis];
    const Expr reach = (product.input(1).size(1 + axis) - 1) * window.dilation;
    map.windows.push_back(
        {-as_int(window.pad_before), as_int(window.pad_after - reach), as_int(window.stride)});
  }
  return map;
}

std::string operand_config(const TensorMap& map, int stages, int sharers = 1, bool stays = false) {
  return fmt::format("OperandConfig<{}, {}, {}, {}, {}>", stages, map.view.buffer.space == Space::Weight,
                     map.view.shape[0] != 1, sharers, stays);
}

std::string window_config(const ir::Value& product) {
  const auto* convolution = product.as<ir::Convolution>();
  if (convolution == nullptr) {
    return "NoWindow";
  }
  const auto axis_config = [&](int axis) {
    const ir::Window& window = convolution->windows[axis];
    return fmt::format("WindowAxis<{}, {}, {}, {}>", as_int(product.input(1).size(1 + axis)),
                       as_int(window.stride), as_int(window.dilation), as_int(window.pad_before));
  };
  return fmt::format("ConvolutionWindow<{}, {}>", axis_config(0), axis_config(1));
}

std::string config(const ir::Value& product, const MatmulShape& shape, const MatmulTiling& tiling,
                   const TensorMap& a, const TensorMap& b) {
  std::string text = fmt::format(
      "struct Config {{\nusing Element = {};\nusing A = {};\nusing B = {};\nusing Window = {};\n",
      storage_type(a.view.dtype), operand_config(a, tiling.a_stages),
      operand_config(b, tiling.b_stages, tiling.cluster_blocks, tiling.b_stays), window_config(product));
  const auto define = [&](std::string_view name, auto value) { text += constant_line(name, value); };
  define("kDepthBytes", depth_bytes(range_of(shape.k).upper, shape.element_bytes));
  define("kParts", shape.parts);
  define("kWholeRows", provably_divisible(shape.m, tiling.cluster_rows()));
  define("kWholeColumns", provably_divisible(shape.n * shape.parts, tiling.columns));
  define("kFillsRows", provably_less_equal(tiling.rows(), shape.m));
  define("kFillsColumns", provably_less_equal(tiling.columns, shape.n * shape.parts));
  return text + tiling_constants(tiling) + multiply_function(a.view.dtype, tiling) + "};\n";
}

// What an im2col tensor map can describe.
bool fits_tensor_map(const ir::Window& window, const Expr& taps) {
  constexpr int kMostStride = 8;
  constexpr int kMostOffset = 127;
  const auto is_at_most = [](const Expr& value, int most) {
    return value.constant() && value.offset() >= 0 && value.offset() <= most;
  };
  return is_at_most(window.stride, kMostStride) && is_at_most(window.pad_before, kMostOffset) &&
         is_at_most(window.pad_after, kMostOffset) && window.dilation.constant() &&
         is_at_most((taps - 1) * window.dilation, kMostOffset);
}

}  // namespace

bool can_fuse_matmul(const ir::Value& matmul) {
  const ir::Value& a = matmul.input(0);
  return provably_less(0, a.size(2)) && provably_divisible(a.size(2) * size_of(a.dtype()), kTensorAlignment);
}

bool can_fuse_convolution(const ir::Value& convolution) {
  const ir::Convolution& options = *convolution.as<ir::Convolution>();
  const std::vector<ir::Window>& windows = options.windows;
  const ir::Value& weight = convolution.input(1);
  if (options.groups != 1 || windows.size() > 2 || !is_static(weight.shape())) {
    return false;
  }
  for (int axis = 0; axis < std::ssize(windows); ++axis) {
    if (!fits_tensor_map(windows[axis], weight.size(1 + axis))) {
      return false;
    }
  }
  return !is_pointwise(convolution) && !has_thin_patches(convolution);
}

GeneratedStep generate_tiled(const Group& group, const Schedule& schedule, const MatmulTiling& tiling) {
  const ir::Value& product = group.anchor;
  const MatmulShape shape = shape_of(product, group.pairs_columns);
  TensorMap a = map_of_a(product, schedule, tiling);
  TensorMap b =
      map_of_columns(distinct_matrices(schedule.view_of(matrices_of_b(product))), tiling, shape.parts);
  a.rounds_to_tf32 = b.rounds_to_tf32 = a.view.dtype == DType::Float32;
  const Body body = lower_epilogue(group, schedule, tiling.lanes);
  BodyPrinter printer(body, epilogue_variables());

  KernelFrame frame;
  frame.kind = product.as<ir::Matmul>() != nullptr ? "matmul" : "convolution";
  frame.header = "matmul_sm90.cuh";
  frame.definitions = config(product, shape, tiling, a, b);
  frame.parameters =
      "const __grid_constant__ TensorMap map_a, const __grid_constant__ TensorMap map_b, Int64 backwards, "
      "Int64 tf32_ban, ";
  frame.arguments = {a, b, Expr(runs_backwards(group, schedule) ? 1 : 0), Tf32Ban{}};
  const std::string next_weight = add_next_weight(frame, group, schedule);
  frame.statements = print_epilogue(printer, tiling.lanes);
  frame.statements +=
      fmt::format("matmul<Config>(map_a, map_b, {}, backwards != 0, tf32_ban != 0, {}, epilogue);\n",
                  print_sizes(group, printer), next_weight);

  const Expr clusters = shape.batch * ceil_div(shape.m, tiling.cluster_rows()) *
                        ceil_div(shape.n * shape.parts, tiling.columns);
  frame.cluster_blocks = tiling.cluster_blocks;
  frame.blocks_at_once = tiling.blocks_at_once();
  frame.blocks =
      min(clusters, kMultiprocessors * frame.blocks_at_once / frame.cluster_blocks) * frame.cluster_blocks;
  frame.threads = tiling.threads();
  frame.shared_bytes = tiling.shared_bytes();
  return assemble(frame, printer);
}

}  // namespace castiron::cuda
