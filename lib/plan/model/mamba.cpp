#include "plan/model/mamba.hpp"

#include "flags/handles.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/traits.hpp"

namespace trainplan::model {

bool is_mamba(Reader& c) {
  const std::string_view module = traits(c).has_own_mamba_mixer ? "mindspeed_llm.tasks.models.spec.mamba_spec"
                                                                : "megatron.core.models.mamba.mamba_layer_specs";
  // Only one entry script can use these specs, so they say more than an entry that is only the default.
  return (hybrid::builds_mamba(c) || !c.is_entry_given()) && c.includes(flag::spec, module);
}

std::vector<LayerShape> mamba_layer_shapes(Reader& c) {
  const std::string pattern = hybrid::pattern(c);
  if (c[flag::num_layers] != pattern.size() || pattern.find_first_not_of(hybrid::k_symbols) != std::string::npos) {
    throw Undecided{"a --hybrid-override-pattern with M, * or - for each layer"};
  }
  std::vector<LayerShape> shapes;
  shapes.reserve(pattern.size());
  for (const char symbol : pattern) {
    if (symbol == hybrid::k_mlp_symbol) {
      shapes.push_back({Attention::none, FeedForward::dense});
    } else {
      shapes.push_back(
        {symbol == hybrid::k_mixer_symbol ? Attention::state_space : Attention::softmax, FeedForward::none});
    }
  }
  return shapes;
}

}  // namespace trainplan::model
