#include "job/cp_algorithm.hpp"

#include "flags/handles.hpp"

namespace trainplan::features {

bool uses_cp_algo(Reader& c, std::string_view algorithm) {
  // Whichever of the two is known may settle it.
  if (c.is_known(flag::context_parallel_algo) && !c.is(flag::context_parallel_algo, algorithm)) {
    return false;
  }
  return c[flag::context_parallel_size] > 1 && c.is(flag::context_parallel_algo, algorithm);
}

bool wants_cp_attention(Reader& c) {
  return c[flag::context_parallel_size] > 1 ||
         (c.on(flag::tp_2d) && c[flag::tp_y] > 1 && c.is(flag::context_parallel_algo, "megatron_cp_algo"));
}

}  // namespace trainplan::features
