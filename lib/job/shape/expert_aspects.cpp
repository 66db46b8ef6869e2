// The model's experts and their router, as flags.

#include <algorithm>

#include "job/architecture.hpp"
#include "job/routing.hpp"
#include "job/shape/aspect_rows.hpp"
#include "job/traits.hpp"

namespace trainplan::shape {
namespace {

/// What a router does with its logits. On MindSpeed-LLM the kind of balancing decides which flags count.
struct Router {
  std::string_view score;
  bool normalizes = false;
  double scale = 1;
  bool takes_bias = true;
  bool takes_groups = true;
};

double stated_scale(Reader& c) {
  return c.on(flag::moe_router_topk_scaling_factor) ? c[flag::moe_router_topk_scaling_factor] : 1;
}

Router router_of(Reader& c) {
  const std::string_view kind = routing::balancing_types(c).at(0);
  if (kind == "sinkhorn" || kind == "sparsemixer_topk") {
    return {.score = kind};
  }
  if (kind == "pai_megatron_aux_loss") {
    return {.score = "softmax", .takes_bias = false, .takes_groups = false};
  }
  if (kind == "softmax_topk") {
    const bool is_full = traits(c).softmax_topk_scales;
    return {"softmax", c.on(flag::norm_topk_prob), is_full ? stated_scale(c) : 1, is_full, false};
  }
  if (kind == "group_limited_greedy") {
    const bool normalizes = c.on(flag::norm_topk_prob) && c[flag::moe_router_topk] > 1;
    return {"softmax", normalizes, normalizes ? 1 : stated_scale(c), false, true};
  }
  const std::string_view score = c[flag::moe_router_score_function];
  if (kind == "aux_loss" && c.on(flag::norm_topk_prob)) {
    // This comes after the scaling, and so undoes it.
    return {score, true};
  }
  const bool normalizes = score == "softmax" ? !c.on(flag::moe_router_pre_softmax)
                                             : Reader(c)[flag::moe_router_topk] > 1;
  return {score, normalizes, stated_scale(c)};
}

/// A way that needs Megatron's own router, and the same for a job that has one of MindSpeed-LLM's.
Ways with_stock_router(std::vector<Edit> edits) {
  Ways ways{edits};
  edits.emplace_back(flag::moe_router_load_balancing_type, "seq_aux_loss");
  ways.push_back(std::move(edits));
  return ways;
}

Ways write_normalization(const Target& /*target*/, const Shape& model, const Value& value) {
  const bool normalizes = value.is_truthy();
  if (model.value(Field::router_score) != "softmax") {
    return only_if(normalizes || model.value(Field::top_k) == Value(1));
  }
  if (normalizes) {
    return {{switched(flag::moe_router_pre_softmax, false)},
            {switched(flag::norm_topk_prob, true)},
            {switched(flag::norm_topk_prob, true), {flag::moe_router_load_balancing_type, "aux_loss"}}};
  }
  return {{switched(flag::moe_router_pre_softmax, true), switched(flag::norm_topk_prob, false)}};
}

Ways write_expert_width(const Target& /*target*/, const Shape& model, const Value& value) {
  Ways ways{{{flag::moe_ffn_hidden_size, value}}};
  if (value == model.value(Field::mlp_width)) {
    ways.push_back({{flag::ffn_hidden_size, value}});
  }
  return ways;
}

Ways write_shared_width(const Target& /*target*/, const Shape& model, const Value& value) {
  constexpr IntFlag k_width = flag::moe_shared_expert_intermediate_size;
  Ways ways{{{k_width, value.is_truthy() ? value : Value()}, {flag::n_shared_experts, Value()}}};
  if (const Int one = model.knows(Field::expert_width) ? model.value(Field::expert_width).integer() : 0;
      one > 0 && value.is_truthy() && value.integer() % one == 0) {
    ways.insert(ways.begin(), {{flag::n_shared_experts, value.integer() / one}, {k_width, Value()}});
  }
  return ways;
}

Value read_shared_gate(Reader& c) {
  expect_known_layers(c);
  return architecture::has_shared_expert_gate(c);
}

Ways write_shared_gate(const Target& target, const Shape& model, const Value& value) {
  if (!traits_of(target.stack).has_model_family_specs) {
    return {{switched(flag::moe_shared_expert_gate, value.is_truthy())}};
  }
  if (!value.is_truthy()) {
    return {{switched(flag::shared_expert_gate, false)}};
  }
  // The flag that makes dense layers also puts expert layers without a gate in the place of the spec's.
  return model.has(Field::dense_layers) ? Ways()
                                        : Ways{{switched(flag::shared_expert_gate, true),
                                                family_spec(target, model),
                                                {flag::first_k_dense_replace, Value()}}};
}

/// MindSpeed-LLM has leading dense layers, and then experts in each layer whose number is a multiple of a period.
Ways write_first_dense_layers(const std::vector<bool>& is_dense, std::span<const Int> noop_layers) {
  const auto is_noop = [&](std::size_t layer) { return std::ranges::binary_search(noop_layers, Int(layer)); };
  std::vector<std::size_t> sparse;
  for (std::size_t layer = 0; layer < is_dense.size(); ++layer) {
    if (!is_dense[layer] && !is_noop(layer)) {
      sparse.push_back(layer);
    }
  }
  const std::size_t first = sparse.empty() ? is_dense.size() : sparse.front();
  for (const std::size_t period : {std::size_t{1}, sparse.size() > 1 ? sparse[1] - first : 1}) {
    bool fits = true;
    for (std::size_t layer = first; layer < is_dense.size(); ++layer) {
      fits = fits && (is_noop(layer) || is_dense[layer] == (layer % period != 0));
    }
    if (fits) {
      return {{{flag::first_k_dense_replace, first == 0 ? Int(-1) : Int(first)}, {flag::moe_layer_freq, period}}};
    }
  }
  return {};
}

Ways write_dense_layers(const Target& target, const Shape& model, const Value& value) {
  if (!value.is_truthy()) {
    return {{{flag::first_k_dense_replace, Value()}, {flag::moe_layer_freq, Value()}}};
  }
  std::vector<bool> marks = layer_marks(target, model, value, false);
  if (traits_of(target.stack).makes_dense_layers_from_moe_layers) {
    return write_first_dense_layers(marks, target.noop_layers);
  }
  marks.flip();
  return {{{flag::moe_layer_freq, as_pattern(marks)}}};
}

Int group_count(Reader& c) {
  return c[c.has(flag::moe_router_num_groups) ? flag::moe_router_num_groups : flag::expert_model_parallel_size];
}

/// To choose all the groups is to have none.
Value read_groups(Reader& c) {
  const bool limits = c.on(flag::moe_router_group_topk) && router_of(c).takes_groups &&
                      c[flag::moe_router_group_topk] < group_count(c);
  return limits ? group_count(c).value() : 1;
}

Ways write_groups(const Target& /*target*/, const Shape& /*model*/, const Value& value) {
  if (value.integer() > 1) {
    return with_stock_router({{flag::moe_router_num_groups, value}});
  }
  return with_stock_router({{flag::moe_router_num_groups, Value()}, {flag::moe_router_group_topk, Value()}});
}

constexpr Field k_experts = Field::experts;
constexpr Field k_score = Field::router_score;

constexpr Aspect k_expert_aspects[] = {
  {
    .field = k_experts,
    .name = "number of experts",
    .effect = Effect::tensors,
    // Upcycling makes experts from the MLP of a dense checkpoint.
    .read =
      [](Reader& c) { return c.on(flag::moe_use_upcycling) ? Value() : c.value_or(flag::num_experts, 0).value(); },
    .write = write_option<flag::num_experts>,
  },
  plain_aspect<flag::moe_router_topk>(Field::top_k, "number of experts for each token", Effect::routing, k_experts),
  {
    .field = Field::expert_width,
    .name = "width of an expert",
    .part_of = k_experts,
    .read = [](Reader& c) { return c.value(architecture::expert_width_flag(c)); },
    .write = write_expert_width,
  },
  {
    .field = Field::shared_width,
    .name = "width of the shared experts",
    .effect = Effect::tensors,
    .part_of = k_experts,
    .follows = {Field::expert_width},
    .own_flag = flag::moe_shared_expert_intermediate_size,
    .read = [](Reader& c) { return Value(c.value_or(flag::moe_shared_expert_intermediate_size, 0).value()); },
    .write = write_shared_width,
  },
  {
    .field = Field::shared_gate,
    .name = "a gate on its shared expert",
    .effect = Effect::tensors,
    .part_of = Field::shared_width,
    .read = read_shared_gate,
    .write = write_shared_gate,
  },
  {
    .field = Field::dense_layers,
    .name = "list of dense layers",
    .effect = Effect::other_tensors,
    .part_of = k_experts,
    .read =
      [](Reader& c) {
        return real_layers_with(c, [](Reader& job, Int number) { return !architecture::is_moe_layer(job, number); });
      },
    .write = write_dense_layers,
  },
  {
    .field = k_score,
    .name = "router's score function",
    .effect = Effect::routing,
    .part_of = k_experts,
    .read = [](Reader& c) { return Value(router_of(c).score); },
    .write = [](const Target& /*target*/, const Shape& /*model*/,
                const Value& value) { return with_stock_router({{flag::moe_router_score_function, value}}); },
  },
  {
    .field = Field::router_bias,
    .name = "a bias for the choice of experts",
    .effect = Effect::routing,
    .part_of = k_score,
    .read = [](Reader& c) { return Value(c.on(flag::moe_router_enable_expert_bias) && router_of(c).takes_bias); },
    .write = write_option<flag::moe_router_enable_expert_bias>,
  },
  {
    .field = Field::router_normalizes,
    .name = "a router that normalizes the weights of the chosen experts",
    .effect = Effect::routing,
    .part_of = k_score,
    .follows = {Field::top_k},
    .read = [](Reader& c) { return Value(router_of(c).normalizes); },
    .write = write_normalization,
  },
  {
    .field = Field::router_scale,
    .name = "factor on the experts' weights",
    .effect = Effect::routing,
    .part_of = k_score,
    .follows = {Field::router_normalizes},
    .read = [](Reader& c) { return Value(router_of(c).scale); },
    .write =
      [](const Target& /*target*/, const Shape& /*model*/, const Value& value) {
        return with_stock_router({{flag::moe_router_topk_scaling_factor, value.real() == 1 ? Value() : value}});
      },
  },
  {
    .field = Field::router_groups,
    .name = "number of groups that limit the choice of experts",
    .effect = Effect::routing,
    .part_of = k_experts,
    .read = read_groups,
    .write = write_groups,
  },
  plain_aspect<flag::moe_router_group_topk>(Field::chosen_groups, "number of groups of experts for each token",
                                            Effect::routing, Field::router_groups),
};

}  // namespace

std::span<const Aspect> expert_aspects() {
  return k_expert_aspects;
}

}  // namespace trainplan::shape
