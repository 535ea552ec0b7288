#include "cpu/runtime/matmul.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace castiron::cpu {
namespace {

using Description = dnnl::memory::desc;
using Primitive = dnnl::matmul::primitive_desc;

constexpr int64_t kBlockLength = 256;

dnnl::memory::data_type data_type_of(DType dtype) {
  CASTIRON_ASSERT(dtype == DType::Float32 || dtype == DType::BFloat16);
  return dtype == DType::Float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
}

/// `batch` matrices of `operand`. oneDNN takes `b` as [k, n], which is `transposed` from ours.
Description describe_operand(const MatmulOperand& operand, int64_t batch, bool transposed = false) {
  dnnl::memory::dims shape{operand.rows, operand.columns};
  dnnl::memory::dims strides{operand.row_major ? operand.leading : 1,
                             operand.row_major ? 1 : operand.leading};
  if (transposed) {
    std::swap(shape[0], shape[1]);
    std::swap(strides[0], strides[1]);
  }
  if (batch > 1) {
    // oneDNN broadcasts an axis of size 1, not one of stride 0.
    const bool shared = operand.batch_stride == 0;
    const int64_t matrix_stride = operand.leading * (operand.row_major ? operand.rows : operand.columns);
    shape.insert(shape.begin(), shared ? 1 : batch);
    strides.insert(strides.begin(), shared ? matrix_stride : operand.batch_stride);
  }
  return {shape, data_type_of(operand.dtype), strides};
}

Primitive choose_primitive(const MatmulProblem& problem, int64_t batch, bool accumulates,
                           const dnnl::engine& engine) {
  const Description a = describe_operand(problem.a, batch);
  const Description b = describe_operand(problem.b, batch, /*transposed=*/true);
  const Description bias = problem.bias ? describe_operand(*problem.bias, batch) : Description();
  const Description out = describe_operand(problem.out, batch);

  dnnl::primitive_attr attributes;
  // oneDNN's own scratchpad ties a primitive to the thread that made it.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  if (accumulates) {
    dnnl::post_ops add_to_out;
    add_to_out.append_sum();
    attributes.set_post_ops(add_to_out);
  }
#if DNNL_VERSION_MAJOR >= 3
  return {engine, a, b, bias, out, attributes};
#else
  return {dnnl::matmul::desc(a, b, bias, out), attributes, engine};
#endif
}

/// Empty where oneDNN refuses the batch's strides, or has only its reference loops for them.
std::optional<Primitive> choose_batched_primitive(const MatmulProblem& problem, bool accumulates,
                                                  const dnnl::engine& engine) {
  if (problem.batch == 1 || (problem.a.batch_stride == 0 && problem.b.batch_stride == 0)) {
    return std::nullopt;
  }
  try {
    Primitive primitive = choose_primitive(problem, problem.batch, accumulates, engine);
    const bool is_reference = std::string_view(primitive.impl_info_str()).starts_with("ref");
    return is_reference ? std::nullopt : std::optional(primitive);
  } catch (const dnnl::error&) {
    return std::nullopt;
  }
}

/// Their vector lanes keep many partial sums, so they need no blocks, which would halve their speed. oneDNN's
/// x86 GEMM treats one row so, but its other kernels keep a single running sum.
bool runs_as_dot_products(const MatmulProblem& problem, const dnnl::engine& engine) {
#ifdef __x86_64__
  constexpr bool kIsX86 = true;
#else
  constexpr bool kIsX86 = false;
#endif
  return kIsX86 && problem.batch == 1 && problem.a.rows == 1 && problem.b.row_major &&
         std::string_view(choose_primitive(problem, 1, /*accumulates=*/false, engine).impl_info_str())
             .starts_with("gemm:jit");
}

}  // namespace

Product::Product(const MatmulProblem& problem, bool accumulates, const dnnl::stream& stream)
    : problem_(problem), stream_(stream) {
  const dnnl::engine engine = stream.get_engine();
  const std::optional<Primitive> batched = choose_batched_primitive(problem, accumulates, engine);
  const Primitive chosen = batched ? *batched : choose_primitive(problem, 1, accumulates, engine);
  calls_ = batched ? 1 : problem.batch;
  primitive_ = dnnl::matmul(chosen);
  workspace_bytes_ = chosen.scratchpad_desc().get_size();

  const auto add_argument = [&](int role, const Description& description) {
    arguments_.emplace(role, dnnl::memory(description, engine, DNNL_MEMORY_NONE));
  };
  add_argument(DNNL_ARG_SRC, chosen.src_desc());
  add_argument(DNNL_ARG_WEIGHTS, chosen.weights_desc());
  add_argument(DNNL_ARG_DST, chosen.dst_desc());
  if (problem.bias) {
    add_argument(DNNL_ARG_BIAS, chosen.bias_desc());
  }
  if (workspace_bytes_ != 0) {
    add_argument(DNNL_ARG_SCRATCHPAD, chosen.scratchpad_desc());
  }
}

void Product::run(const Addresses& addresses, int64_t first) {
  if (workspace_bytes_ != 0) {
    arguments_.at(DNNL_ARG_SCRATCHPAD).set_data_handle(addresses.workspace);
  }
  for (int64_t matrix = 0; matrix < calls_; ++matrix) {
    const auto point_at = [&](int role, const MatmulOperand& operand, int64_t column = 0) {
      const int64_t offset =
          matrix * operand.batch_stride + column * (operand.row_major ? 1 : operand.leading);
      arguments_.at(role).set_data_handle(operand.address(addresses) + offset * size_of(operand.dtype));
    };
    point_at(DNNL_ARG_SRC, problem_.a, first);
    point_at(DNNL_ARG_WEIGHTS, problem_.b, first);
    point_at(DNNL_ARG_DST, problem_.out);
    if (problem_.bias) {
      point_at(DNNL_ARG_BIAS, *problem_.bias);
    }
    primitive_.execute(stream_, arguments_);
    stream_.wait();
  }
}

Matmul::Matmul(const MatmulProblem& problem, const LoadedCode& code, const dnnl::stream& stream)
    : problem_(problem), code_(&code) {
  if (problem.sums_nothing()) {
    return;
  }
  const int64_t length = problem.a.columns;
  const bool is_blocked = problem.a.dtype == DType::Float32 && length > kBlockLength &&
                          !runs_as_dot_products(problem, stream.get_engine());
  head_length_ = is_blocked ? (length - 1) % kBlockLength + 1 : length;

  MatmulProblem part = problem;
  part.a.columns = part.b.columns = head_length_;
  head_.emplace(part, /*accumulates=*/false, stream);
  if (is_blocked) {
    part.a.columns = part.b.columns = kBlockLength;
    part.bias.reset();
    block_.emplace(part, /*accumulates=*/true, stream);
  }
}

size_t Matmul::workspace_bytes() const {
  return std::max(head_ ? head_->workspace_bytes() : 0, block_ ? block_->workspace_bytes() : 0);
}

void Matmul::run(const Addresses& addresses) {
  if (!head_) {
    fill_with_bias(problem_, *code_, addresses, nullptr);
    return;
  }
  head_->run(addresses, 0);
  for (int64_t first = head_length_; block_ && first < problem_.a.columns; first += kBlockLength) {
    block_->run(addresses, first);
  }
}

}  // namespace castiron::cpu
