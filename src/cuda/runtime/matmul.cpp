// cuBLASLt's matrices are column-major, so it sees our row-major `out` as [n, m]. We therefore ask it for
// out^T = b * a^T: its A is our `b`, its B is our `a`, and its bias runs along n, as ours does.
#include "cuda/runtime/matmul.h"

#include <array>
#include <string_view>

#include "base/error.h"
#include "cuda/runtime/kernel_launch.h"
#include "cuda/runtime/tf32.h"

namespace castiron::cuda {
namespace {

/// What NVIDIA recommends from Hopper on. Only what the chosen algorithms need is allocated.
constexpr uint64_t kMostWorkspaceBytes = uint64_t{32} << 20U;

void check_cublas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail("cuBLASLt could not {}: {}.", action, cublasLtGetStatusString(status));
  }
}

// cuBLASLt checks the size of each attribute, so the type of `value` matters.

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, Value value) {
  check_cublas(
      cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value), sizeof(Value)),
      "describe a matmul");
}

template <class Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, Value value) {
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof(Value)),
               "describe a matrix");
}

template <class Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
  check_cublas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(Value)),
               "set a preference");
}

cudaDataType_t data_type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    case DType::Float64: return CUDA_R_64F;
    default: internal_error("cuBLASLt was asked for an integer matmul");
  }
}

cublasComputeType_t compute_type_of(DType dtype, bool allow_tf32) {
  if (dtype == DType::Float64) {
    return CUBLAS_COMPUTE_64F;
  }
  return dtype == DType::Float32 && allow_tf32 && !is_tf32_forbidden() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                       : CUBLAS_COMPUTE_32F;
}

/// What holds for the start of every row of every matrix, wherever the buffer lies.
uint32_t alignment_of(const MatmulOperand& operand) {
  const int64_t element_bytes = size_of(operand.dtype);
  const uint64_t of_buffer = is_callers(operand.buffer) ? kTensorAlignment : kBufferAlignment;
  const uint64_t bits = of_buffer | operand.byte_offset | (operand.leading * element_bytes) |
                        (operand.batch_stride * element_bytes);
  return static_cast<uint32_t>(bits & -bits);
}

/// The memory of `operand` read as column-major, which transposes a row-major matrix.
Owned<cublasLtMatrixLayout_t> describe_operand(const MatmulOperand& operand, int64_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(
                   &layout, data_type_of(operand.dtype), operand.row_major ? operand.columns : operand.rows,
                   operand.row_major ? operand.rows : operand.columns, operand.leading),
               "describe a matrix");
  Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
  if (batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  }
  return owned;
}

Owned<cublasLtMatmulDesc_t> describe_operation(const MatmulProblem& problem, bool allow_tf32) {
  cublasLtMatmulDesc_t operation = nullptr;
  check_cublas(cublasLtMatmulDescCreate(&operation, compute_type_of(problem.a.dtype, allow_tf32),
                                        data_type_of(compute_type(problem.a.dtype))),
               "describe a matmul");
  Owned<cublasLtMatmulDesc_t> owned(operation, cublasLtMatmulDescDestroy);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, problem.b.row_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, problem.a.row_major ? CUBLAS_OP_N : CUBLAS_OP_T);
  return owned;
}

Owned<cublasLtMatmulPreference_t> describe_preferences(const MatmulProblem& problem) {
  cublasLtMatmulPreference_t preference = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&preference), "set a preference");
  Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  // The other ways of splitting k round each partial sum to the type of `out`.
  set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(problem.b));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(problem.a));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(problem.out));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(problem.out));
  return owned;
}

/// alpha or beta, in the type that the operation scales by.
const void* scale_factor(bool one, DType dtype) {
  static constexpr std::array kFloats{0.0F, 1.0F};
  static constexpr std::array kDoubles{0.0, 1.0};
  if (dtype == DType::Float64) {
    return &kDoubles.at(one ? 1 : 0);
  }
  return &kFloats.at(one ? 1 : 0);
}

}  // namespace

Owned<cublasLtHandle_t> open_cublas(CUcontext context) {
  const ResourceScope scope(context);
  cublasLtHandle_t library = nullptr;
  check_cublas(cublasLtCreate(&library), "start");
  return own(context, library, cublasLtDestroy);
}

Matmul::Matmul(const MatmulProblem& problem, bool allow_tf32, cublasLtHandle_t library,
               const LoadedCode& code)
    : problem_(problem), library_(library), code_(&code) {
  if (problem.sums_nothing()) {
    return;
  }
  a_layout_ = describe_operand(problem.a, problem.batch);
  b_layout_ = describe_operand(problem.b, problem.batch);
  out_layout_ = describe_operand(problem.out, problem.batch);

  // The epilogue is trusted only with an aligned bias of the inputs' type, which is how PyTorch uses it.
  const bool epilogue_may_serve = problem.bias && problem.bias->dtype == problem.a.dtype &&
                                  problem.bias->byte_offset % kTensorAlignment == 0;
  bias_in_epilogue_ = epilogue_may_serve && choose_algorithm(allow_tf32, /*bias_in_epilogue=*/true);
  if (!bias_in_epilogue_ && !choose_algorithm(allow_tf32, /*bias_in_epilogue=*/false)) {
    fail("cuBLASLt has no algorithm for a {} matmul with batch {}, m {}, n {} and k {}.",
         name_of(problem.a.dtype), problem.batch, problem.out.rows, problem.out.columns, problem.a.columns);
  }
}

bool Matmul::choose_algorithm(bool allow_tf32, bool bias_in_epilogue) {
  operation_ = describe_operation(problem_, allow_tf32);
  if (bias_in_epilogue && problem_.bias) {
    set(operation_.get(), CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic reads only the alignment of this pointer.
    set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{kTensorAlignment});
  }

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      library_, operation_.get(), b_layout_.get(), a_layout_.get(), out_layout_.get(), out_layout_.get(),
      describe_preferences(problem_).get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || (bias_in_epilogue && status == CUBLAS_STATUS_INVALID_VALUE)) {
    return false;
  }
  check_cublas(status, "choose an algorithm");
  algorithm_ = best.algo;
  workspace_bytes_ = best.workspaceSize;
  return found != 0;
}

bool Matmul::touches_callers_buffers() const {
  return is_callers(problem_.a.buffer) || is_callers(problem_.b.buffer) || is_callers(problem_.out.buffer) ||
         (problem_.bias && is_callers(problem_.bias->buffer));
}

void Matmul::launch(const Addresses& addresses, CUstream stream) {
  const bool adds_to_out = problem_.bias && !bias_in_epilogue_;
  if (adds_to_out || problem_.sums_nothing()) {
    fill_with_bias(problem_, *code_, addresses, stream);
  }
  if (problem_.sums_nothing()) {
    return;
  }
  if (problem_.bias && bias_in_epilogue_) {
    set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem_.bias->address(addresses));
  }
  std::byte* out = problem_.out.address(addresses);
  check_cublas(
      cublasLtMatmul(library_, operation_.get(), scale_factor(true, problem_.a.dtype),
                     problem_.b.address(addresses), b_layout_.get(), problem_.a.address(addresses),
                     a_layout_.get(), scale_factor(adds_to_out, problem_.a.dtype), out, out_layout_.get(),
                     out, out_layout_.get(), &algorithm_, addresses.workspace, workspace_bytes_, stream),
      "run a matmul");
}

}  // namespace castiron::cuda
