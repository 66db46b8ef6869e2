#pragma once

#include <cstddef>

namespace trainplan::verify {

/// A product of a [rows, depth] and a [depth, columns] matrix, both row-major. A transposed one is stored the other
/// way round.
struct ProductShape {
  std::size_t rows = 0;
  std::size_t depth = 0;
  std::size_t columns = 0;
  bool transposes_left = false;
  bool transposes_right = false;
};

/// sum += left · right. Any number of threads may call these at once.
void add_product(const ProductShape& shape, const float* left, const float* right, float* sum);
void add_product(const ProductShape& shape, const double* left, const double* right, double* sum);

/// OpenBLAS retries for ever when it cannot map a work buffer. This makes it take one now, before other threads use
/// memory, or throws std::bad_alloc.
void reserve_product_memory();

}  // namespace trainplan::verify
