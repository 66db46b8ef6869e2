#pragma once

#include "engine/context.hpp"

namespace trainplan::features {

/// Reports unless the attention heads split evenly over the tensor-parallel ranks and then over `ways`.
void require_heads_for_all_to_all(Context& c, IntFlag ways);

/// Reports unless --ulysses-degree-in-cp leaves a ring of two ranks or more. The degree then becomes unknown.
void check_ulysses_degree(Context& c);

}  // namespace trainplan::features
