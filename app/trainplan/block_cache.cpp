// Reading a script makes thousands of short-lived strings and vectors, and glibc keeps only seven free blocks of a size
// for each thread. These operators keep more, which saves a fifth of a folder's check.

#include <array>
#include <cstdlib>
#include <new>

#if defined(__GLIBC__) && !defined(TRAINPLAN_SANITIZE)

namespace {

constexpr std::size_t k_block_step = 16;
constexpr std::size_t k_block_sizes = 128;
constexpr std::size_t k_most_spare_bytes = std::size_t{2} << 20;

struct SpareBlock {
  SpareBlock* next;
};

/// The blocks of list N have room for N steps and one pointer, which is how glibc sizes them.
thread_local std::array<SpareBlock*, k_block_sizes> spare_blocks;
thread_local std::size_t spare_bytes;

std::size_t list_for(std::size_t size) {
  return size <= k_block_step ? 1 : (size - sizeof(void*) - 1) / k_block_step + 1;
}

}  // namespace

void* operator new(std::size_t size) {
  const std::size_t list = list_for(size);
  if (SpareBlock* block = list < k_block_sizes ? spare_blocks[list] : nullptr) {
    spare_blocks[list] = block->next;
    spare_bytes -= list * k_block_step;
    return block;
  }
  if (void* block = std::malloc(list < k_block_sizes ? list * k_block_step + sizeof(void*) : size)) {
    return block;
  }
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  std::free(block);
}

void operator delete(void* block, std::size_t size) noexcept {
  const std::size_t list = list_for(size);
  if (block == nullptr || list >= k_block_sizes || spare_bytes > k_most_spare_bytes) {
    std::free(block);
    return;
  }
  spare_blocks[list] = new (block) SpareBlock{spare_blocks[list]};
  spare_bytes += list * k_block_step;
}

#endif
