#include "job/cp_algorithm.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/traits.hpp"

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

Int sequence_ranks(Reader& c) {
  return c[flag::context_parallel_size] * (is_enabled_by(c, flag::tp_2d) ? c[flag::tp_y] : 1);
}

Int ulysses_ranks(Reader& c) {
  if (!traits(c).runs_on_npus) {
    const Int cp = c[flag::context_parallel_size];
    return cp > 1 && c.includes(flag::cp_comm_type, "a2a") ? cp : 1;
  }
  if (c.is(flag::context_parallel_algo, "ulysses_cp_algo")) {
    return sequence_ranks(c);
  }
  if (!c.is_one_of(flag::context_parallel_algo, {"hybrid_cp_algo", "hybrid_adaptive_cp_algo"})) {
    return 1;
  }
  return std::max<Int>(1, std::min(c.value_or(flag::ulysses_degree_in_cp, 1), sequence_ranks(c)));
}

Int local_key_value_heads(Reader& c) {
  return architecture::query_groups(c) /
         c[is_enabled_by(c, flag::tp_2d) ? flag::tp_x : flag::tensor_model_parallel_size];
}

}  // namespace trainplan::features
