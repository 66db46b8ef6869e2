#include "rules/mindspeed/context_parallel/all_to_all.hpp"

namespace trainplan::features {

void require_heads_for_all_to_all(Context& c, IntFlag ways) {
  const Int heads = c[flag::num_attention_heads];
  const Int tp = c[flag::tensor_model_parallel_size];
  if (const Int ranks = tp * c[ways]; heads % ranks != 0) {
    c.report(ways, "{} attention heads cannot be split across {} ranks (TP {} x {})", heads, ranks, tp, c.shown(ways))
      .fix_to_divisor(ways, heads)
      .fix_to_divisor(flag::tensor_model_parallel_size, heads)
      .fix(flag::context_parallel_algo, "megatron_cp_algo");
  }
}

void check_ulysses_degree(Context& c) {
  const Int cp = c[flag::context_parallel_size];
  if (!c.has(flag::ulysses_degree_in_cp)) {
    c.report(flag::context_parallel_algo, "{} needs --ulysses-degree-in-cp", c.shown(flag::context_parallel_algo))
      .missing(flag::ulysses_degree_in_cp)
      .fix(flag::ulysses_degree_in_cp, 2)
      .fix(flag::ulysses_degree_in_cp, 1)
      .invalidates(flag::ulysses_degree_in_cp);
    return;
  }
  if (const Int degree = c[flag::ulysses_degree_in_cp]; degree < 1 || degree >= cp || cp % degree != 0) {
    c.report(flag::ulysses_degree_in_cp,
             "--ulysses-degree-in-cp must be a divisor of the {} context-parallel ranks that is below {}, not {}", cp,
             cp, degree)
      .fix_to_divisor(flag::ulysses_degree_in_cp, cp)
      .invalidates(flag::ulysses_degree_in_cp);
  }
}

}  // namespace trainplan::features
