// DeepSeek-V4's routing: sqrtsoftplus scores, and first layers that pick experts by the token's id.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/llm/model/deepseek4.hpp"

namespace trainplan::features::hash_routing {
namespace {

constexpr TextFlag k_type = flag::moe_router_load_balancing_type;
constexpr TextFlag k_score = flag::moe_router_score_function;
constexpr std::string_view k_routing = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:topk_router_routing";

bool asks_for_hashing(Reader& c) {
  return c[flag::n_hash_layers] >= 1 && c.on(flag::num_experts);
}

bool can_hash(Reader& c) {
  return c.is(k_type, "none") && c.is(k_score, "sqrtsoftplus");
}

void check_score_function(Context& c) {
  if (!c.is(k_score, "sqrtsoftplus") || !architecture::has_stock_moe_layers(c) || c.on(flag::topk_softmax_in_fp32) ||
      !c.is_one_of(k_type, {"aux_loss", "seq_aux_loss", "none"}) || (can_hash(c) && asks_for_hashing(c))) {
    return;
  }
  c.report(k_score, "{} routing calls Megatron's own top-k here, which does not know sqrtsoftplus", c[k_type])
    .missing(flag::topk_softmax_in_fp32)
    .fix({Edit(k_type, Value("none")), Edit(flag::topk_softmax_in_fp32, true)})
    .fix(k_score, "sigmoid");
}

bool hashes(Reader& c) {
  return asks_for_hashing(c) && can_hash(c) && deepseek4::builds_model(c);
}

void check_hash_layers_have_tokens(Context& c) {
  // Every stage reads the batch when documents are packed.
  if (!hashes(c) || c.entry() != "pretrain_deepseek4.py" || c.on(flag::reset_attention_mask) ||
      c[flag::pipeline_model_parallel_size] <= 2 || c.has(flag::schedules_method)) {
    return;
  }
  const ChunkLayers second = place_layers(c).at(1).front();
  if (second.count > 0 && second.first == second.even_first && second.first < c[flag::n_hash_layers] &&
      std::ranges::count(c.integers(flag::noop_layers), second.first) == 0 &&
      architecture::is_moe_layer(c, second.first)) {
    c.report(flag::n_hash_layers, "hash layer {} lies on pipeline stage 1, which gets no tokens", second.first)
      .help(fmt::format("make the first chunk of the pipeline at least {} layers long", c[flag::n_hash_layers]));
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "sqrtsoftplus-with-megatron-top-k",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "Only MindSpeed-LLM's own top-k functions know this score. They are used under --topk-softmax-in-fp32, and "
           "by a model with hash layers and no load balancing.",
    .upstream = k_routing,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-score-function sqrtsoftplus",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-router-score-function sqrtsoftplus "
            "--moe-router-load-balancing-type none --topk-softmax-in-fp32",
    .check = check_score_function,
  },
  Rule{
    .name = "hash-layers-ignored",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .when = "from the first step",
    .why = "The table from tokens to experts is read in one branch of the router only: no load balancing, with "
           "sqrtsoftplus scores. Elsewhere these layers route by their scores.",
    .upstream = k_routing,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 3",
    .good = "--num-experts 8 --disable-bias-linear --swiglu",
    .check =
      [](Context& c) {
        if (asks_for_hashing(c) && !can_hash(c)) {
          c.report(flag::n_hash_layers, "no layer routes by token id with {} routing and {} scores", c[k_type],
                   c[k_score])
            .fix_by_removing(flag::n_hash_layers);
        }
      },
  },
  Rule{
    .name = "hash-layers-in-gpt-model",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "The GPT model does not hand the tokens' ids to its layers, so the router looks up None.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/moe_utils.py:topk_softmax_with_capacity_and_hash",
    .bad = "pretrain_gpt.py --num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 3 "
           "--moe-router-score-function sqrtsoftplus --moe-router-load-balancing-type none",
    .good = "pretrain_deepseek4.py --num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 3 "
            "--moe-router-score-function sqrtsoftplus --moe-router-load-balancing-type none",
    .check =
      [](Context& c) {
        // With DeepSeek-V4's layers, the attention has stopped at the same cause already.
        if (asks_for_hashing(c) && can_hash(c) && deepseek4::builds_plain_gpt(c) && architecture::is_known_model(c) &&
            !deepseek4::has_layers(c) && architecture::is_moe_layer(c, c[flag::n_hash_layers] - 1)) {
          c.report(flag::n_hash_layers, "{} builds a GPT model, whose routers never see the tokens' ids", c.entry())
            .help(std::string(deepseek4::k_how_to_build_model));
        }
      },
  },
  Rule{
    .name = "hash-layers-on-middle-stage",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "The stages between the first and the last read no batch, so their routers look up None.",
    .upstream = "MindSpeed-LLM:pretrain_deepseek4.py:get_batch",
    .bad = "pretrain_deepseek4.py --num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 3 "
           "--moe-router-score-function sqrtsoftplus --moe-router-load-balancing-type none "
           "--pipeline-model-parallel-size 4",
    .good = "pretrain_deepseek4.py --num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 2 "
            "--moe-router-score-function sqrtsoftplus --moe-router-load-balancing-type none "
            "--pipeline-model-parallel-size 4",
    .check = check_hash_layers_have_tokens,
  },
  Rule{
    .name = "hash-layers-with-moe-recompute",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "An MoE layer that recomputes itself hands its router the activations alone, without the tokens' ids.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/moe_layer.py:moe_layer_forward",
    .bad = "pretrain_deepseek4.py --num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 3 "
           "--moe-router-score-function sqrtsoftplus --moe-router-load-balancing-type none "
           "--recompute-granularity selective --recompute-modules moe",
    .good = "pretrain_deepseek4.py --num-experts 8 --disable-bias-linear --swiglu --n-hash-layers 3 "
            "--moe-router-score-function sqrtsoftplus --moe-router-load-balancing-type none "
            "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (hashes(c) && c.is(flag::recompute_granularity, "selective") && c.includes(flag::recompute_modules, "moe") &&
            architecture::has_stock_moe_layers(c) && architecture::is_moe_layer(c, c[flag::n_hash_layers] - 1)) {
          c.report(flag::recompute_modules, "recomputing the moe module leaves the hash layers without tokens")
            .help("take moe out of --recompute-modules, or use --recompute-granularity full");
        }
      },
  },
};

const Registration k_registration(part::hash_routing, k_steps);

}  // namespace
}  // namespace trainplan::features::hash_routing
