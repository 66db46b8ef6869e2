#include "verify/numeric/blas.hpp"

#include <cblas.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace trainplan::verify {
namespace {

/// The size of one of OpenBLAS's work buffers, rounded up.
constexpr std::size_t k_blas_buffer_bytes = std::size_t{130} << 20;

bool is_address_space_limited() {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  });
}

/// OpenBLAS has a fixed number of large work buffers, and ends the process when more threads than that call it.
std::unique_lock<std::mutex> take_blas_turn() {
  static std::array<std::mutex, 32> turns;
  static std::atomic<std::size_t> next = 0;
  static const std::size_t usable = [] {
    // The ranks are the parallelism.
    openblas_set_num_threads(1);
    // Under a limit, only the buffer that reserve_product_memory() took is certain.
    return std::clamp<std::size_t>(is_address_space_limited() ? 1 : std::thread::hardware_concurrency(), 1,
                                   turns.size());
  }();
  return std::unique_lock(turns[next++ % usable]);
}

template <typename Real>
void call_gemm(auto gemm, const ProductShape& shape, const Real* left, const Real* right, Real* sum) {
  const auto rows = static_cast<blasint>(shape.rows);
  const auto depth = static_cast<blasint>(shape.depth);
  const auto columns = static_cast<blasint>(shape.columns);
  const auto turn = take_blas_turn();
  gemm(CblasRowMajor, shape.transposes_left ? CblasTrans : CblasNoTrans,
       shape.transposes_right ? CblasTrans : CblasNoTrans, rows, columns, depth, 1, left,
       shape.transposes_left ? rows : depth, right, shape.transposes_right ? depth : columns, 1, sum, columns);
}

}  // namespace

void reserve_product_memory() {
  // Large enough that no kernel for small matrices does without the buffer.
  constexpr std::size_t k_side = 128;
  const std::vector<float> factor(k_side * k_side);
  std::vector<float> sum(factor.size());
  ::operator delete(::operator new(k_blas_buffer_bytes));
  add_product({k_side, k_side, k_side}, factor.data(), factor.data(), sum.data());
}

void add_product(const ProductShape& shape, const float* left, const float* right, float* sum) {
  call_gemm(cblas_sgemm, shape, left, right, sum);
}

void add_product(const ProductShape& shape, const double* left, const double* right, double* sum) {
  call_gemm(cblas_dgemm, shape, left, right, sum);
}

}  // namespace trainplan::verify
