#include "kernels/cuda/blas.hpp"

namespace troupe::kernels::cuda {

// When it is given a workspace, cuBLAS adds no allocations to a CUDA graph. This is the size that
// its manual recommends for Hopper, and is more than any earlier chip needs.
constexpr std::size_t blas_workspace_bytes = std::size_t{32} << 20U;

static void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) refuse(call, cublasGetStatusString(status));
}

Blas::Blas(const Context& context, cudaStream_t stream, bool allow_tf32)
    : workspace_(context.own<void*>(
          [](void** memory) { TROUPE_CUDA_CALL(cudaMalloc, memory, blas_workspace_bytes); },
          cudaFree)),
      handle_(context.own<cublasHandle_t>(
          [](auto* handle) { TROUPE_CUDA_CALL(cublasCreate, handle); }, cublasDestroy)),
      allow_tf32_(allow_tf32) {
  use(stream);
}

void Blas::use(cudaStream_t stream) {
  TROUPE_CUDA_CALL(cublasSetStream, handle_.get(), stream);  // It also resets the workspace.
  TROUPE_CUDA_CALL(cublasSetWorkspace, handle_.get(), workspace_.get(), blas_workspace_bytes);
}

std::unique_ptr<Call> Blas::prepare(DType dtype, const device::Multiply& product) const {
  if (product.depth == 0) return nullptr;
  const cudaDataType type = dtype == f32 ? CUDA_R_32F : CUDA_R_64F;
  const cublasComputeType_t single =
      allow_tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const cublasComputeType_t arithmetic = dtype == f32 ? single : CUBLAS_COMPUTE_64F;
  // cuBLAS is column-major, so it sees each of our matrices transposed, and is asked for
  // c' = b' a'. A leading dimension is then the length of a row as we store it.
  const cublasOperation_t on_a = product.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
  const cublasOperation_t on_b = product.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
  const Index a_row = product.transpose_a ? product.rows : product.depth;
  const Index b_row = product.transpose_b ? product.depth : product.columns;
  const Factors factors(dtype);
  return std::make_unique<Call>([=, handle = handle_.get()](const device::Arguments& arguments,
                                                            void* /*workspace*/) {
    const void* a = arguments.in[0].data;
    const void* b = arguments.in[1].data;
    if (product.batch == 1) {
      TROUPE_CUDA_CALL(cublasGemmEx_64, handle, on_b, on_a, product.columns, product.rows,
                       product.depth, factors.one, b, type, b_row, a, type, a_row, factors.zero,
                       arguments.out.data, type, product.columns, arithmetic, CUBLAS_GEMM_DEFAULT);
      return;
    }
    TROUPE_CUDA_CALL(cublasGemmStridedBatchedEx_64, handle, on_b, on_a, product.columns,
                     product.rows, product.depth, factors.one, b, type, b_row, product.b_stride, a,
                     type, a_row, product.a_stride, factors.zero, arguments.out.data, type,
                     product.columns, product.rows * product.columns, product.batch, arithmetic,
                     CUBLAS_GEMM_DEFAULT);
  });
}

}  // namespace troupe::kernels::cuda
