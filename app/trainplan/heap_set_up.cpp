// Page faults are dearer than anything else in a single check, above all in a virtual machine. This maps the memory
// that one needs in one call, and grows the heap in large steps.

#include <cstdlib>

#if defined(__GLIBC__) && !defined(TRAINPLAN_SANITIZE)
#include <malloc.h>
#include <sys/mman.h>

namespace {

[[gnu::constructor]] void prepare_heap() {
  constexpr int k_heap_step = 4 << 20;
  ::mallopt(M_MMAP_THRESHOLD, k_heap_step);
  ::mallopt(M_TOP_PAD, k_heap_step);
  ::mallopt(M_TRIM_THRESHOLD, 2 * k_heap_step);
#ifdef MADV_POPULATE_WRITE
  constexpr std::size_t k_single_check_bytes = std::size_t{400} << 10;
  if (void* block = ::valloc(k_single_check_bytes)) {
    ::madvise(block, k_single_check_bytes, MADV_POPULATE_WRITE);
    std::free(block);
  }
#endif
}

}  // namespace

#endif
