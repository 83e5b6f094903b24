#include "kernels/cpu/gemm.h"

#include <blis.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <stdexcept>
#include <string>

namespace opmux::cpu {

void Gemm(Dtype dtype, int64_t m, int64_t n, int64_t k, const Matrix& a, const Matrix& b,
          std::byte* c, int64_t c_stride, bool accumulate) {
  if (dtype == Dtype::kF32) {
    omp_set_num_threads(1);  // The setting is per thread, and tiles are already in parallel.
    const dnnl_status_t status = dnnl_sgemm(
        a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1,
        reinterpret_cast<const float*>(a.data), a.stride, reinterpret_cast<const float*>(b.data),
        b.stride, accumulate ? 1 : 0, reinterpret_cast<float*>(c), c_stride);
    if (status != dnnl_success) {
      throw std::runtime_error("oneDNN's sgemm failed with status " + std::to_string(status));
    }
    return;
  }
  static_assert(sizeof(dim_t) == sizeof(int64_t));
  // BLIS's interface has no const.
  const auto data = [](const Matrix& matrix) {
    return reinterpret_cast<double*>(const_cast<std::byte*>(matrix.data));
  };
  double alpha = 1;
  double beta = accumulate ? 1 : 0;
  bli_dgemm(a.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE,
            b.transposed ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE, m, n, k, &alpha, data(a), a.stride,
            1, data(b), b.stride, 1, &beta, reinterpret_cast<double*>(c), c_stride, 1);
}

}  // namespace opmux::cpu
