#include "base/call_stack.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

#include <cstddef>

namespace trainplan {
namespace {

/// Linux's usual size. The deepest input takes under 2 MiB in an optimized build.
constexpr std::size_t k_stack_bytes = std::size_t{8} << 20;

/// makecontext can pass only integers.
thread_local const std::function<void()>* pending_work = nullptr;

}  // namespace

void run_with_large_stack(const std::function<void()>& work) {
  // A thread otherwise gets the limit's size, and only 2 MiB where there is no limit.
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, k_stack_bytes);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);

  rlimit limit{};
  const bool is_large = ::getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur >= k_stack_bytes;
  void* stack = is_large ? MAP_FAILED
                         : ::mmap(nullptr, k_stack_bytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    work();
    return;
  }
  ucontext_t caller{};
  ucontext_t callee{};
  ::getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack, .ss_size = k_stack_bytes};
  callee.uc_link = &caller;
  pending_work = &work;
  ::makecontext(&callee, [] { (*pending_work)(); }, 0);
  ::swapcontext(&caller, &callee);
  pending_work = nullptr;
  ::munmap(stack, k_stack_bytes);
}

}  // namespace trainplan
