// The further limits that MindSpeed-LLM puts on context parallelism.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/basic/early_parse.hpp"

namespace trainplan::features::context_parallel_llm {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/context_parallel/context_parallel_feature.py:validate_args";

void check_implementation_is_stated(Context& c) {
  if (!c.is_installed(feature::context_parallel) || is_joined_to_value(c, flag::context_parallel_size)) {
    return;
  }
  const std::string subject = c.shown(flag::context_parallel_size);
  if (!c.is_given(flag::transformer_impl)) {
    c.report(flag::context_parallel_size, "{} needs --transformer-impl to be written out, even for its default",
             subject)
      .missing(flag::transformer_impl)
      .fix(flag::transformer_impl, "transformer_engine")
      .fix(flag::transformer_impl, "local");
  } else if (is_joined_to_value(c, flag::transformer_impl)) {
    c.report(flag::transformer_impl, "{} needs a blank after --transformer-impl, not an equals sign", subject)
      .help(fmt::format("write {}", c.shown(flag::transformer_impl)));
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "cp-without-stated-transformer-impl",
    .moment = Moment::patch,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "Patches are chosen before Megatron's parser has filled in its defaults. This one reads the implementation "
           "with no fallback, and dies with an AttributeError if the command line does not state it.",
    .upstream =
      "MindSpeed-LLM:mindspeed_llm/features_manager/context_parallel/context_parallel_feature.py:register_patches",
    .bad = "--context-parallel-size 2 --use-flash-attn without --transformer-impl",
    .good = "--context-parallel-size 2 --use-flash-attn",
    .check = check_implementation_is_stated,
  },
  Rule{
    .name = "cp-size-joined-by-equals-sign",
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "The early parse that chooses the patches does not split a word at an equals sign. It misses the size and "
           "installs attention for a single rank, which then refuses to be built.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/megatron_adaptor_v2.py:parser_unknown_args",
    .bad = "--context-parallel-size=2 --use-flash-attn",
    .good = "--context-parallel-size 2 --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_joined_to_value(c, flag::context_parallel_size) && c[flag::context_parallel_size] > 1) {
          c.report(flag::context_parallel_size,
                   "MindSpeed-LLM overlooks --context-parallel-size={} when it chooses its patches",
                   c[flag::context_parallel_size])
            .help(fmt::format("write {}", c.shown(flag::context_parallel_size)));
        }
      },
  },
  Rule{
    .name = "cp-with-alibi",
    .stacks = k_llm,
    .why =
      "MindSpeed-LLM builds the ALiBi bias for a whole sequence, and its context-parallel attention never adds it.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --use-flash-attn --position-embedding-type alibi",
    .good = "--use-flash-attn --position-embedding-type alibi",
    .check =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "alibi") && c[flag::context_parallel_size] > 1) {
          c.require_equal(flag::position_embedding_type, flag::context_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "cp-with-inference-kv-cache",
    .stacks = k_llm,
    .why = "Generation with a cache feeds one token at a time, which cannot be split across ranks.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --use-flash-attn --use-kv-cache",
    .good = "--context-parallel-size 2 --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::use_kv_cache) && c[flag::context_parallel_size] > 1) {
          c.require_off(flag::context_parallel_size, flag::use_kv_cache);
        }
      },
  },
  Rule{
    .name = "cp-with-sliding-window",
    .stacks = k_llm,
    .why = "The context-parallel attention has no band mask. A window that covers the whole sequence needs none.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --use-flash-attn --sliding-window 1024",
    .good = "--context-parallel-size 2 --use-flash-attn --sliding-window 4096",
    .check =
      [](Context& c) {
        if (c.has(flag::sliding_window) && c[flag::context_parallel_size] > 1 &&
            c[flag::seq_length] > c[flag::sliding_window]) {
          c.report(flag::sliding_window, "{} cannot be used with a window of {} tokens in sequences of {}",
                   c.shown(flag::context_parallel_size), c[flag::sliding_window], c[flag::seq_length])
            .fix(flag::context_parallel_size, 1)
            .fix_by_removing(flag::sliding_window);
        }
      },
  },
  Rule{
    .name = "deepseek4-with-other-cp-algo",
    .stacks = k_llm,
    .since = release::llm(26, 1),
    .why = "DeepSeek-V4's attention gathers the keys of the whole sequence itself, and has no code for the other "
           "algorithms.",
    .upstream = k_validator,
    .bad =
      "--context-parallel-size 2 --use-flash-attn --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec",
    .good = "--context-parallel-size 2 --use-flash-attn --spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec",
    .check =
      [](Context& c) {
        if (c.has(flag::spec) && c[flag::context_parallel_size] > 1 &&
            std::ranges::any_of(c[flag::spec],
                                [](std::string_view word) { return contains(word, "deepseek4_spec"); })) {
          c.require_one_of(flag::spec, flag::context_parallel_algo, {"kvallgather_cp_algo"});
        }
      },
  },
  Rule{
    .name = "kv-allgather-with-other-shape-order",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The attention that gathers keys and values knows a name for the SBH layout only, and rejects the others.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/te/pytorch/attention/dot_product_attention/te_cp_dot_product_attention.py:"
                "do_kvallgather_context_parallel",
    .bad = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
           "--transformer-impl transformer_engine --shape-order BNSD",
    .good = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
            "--transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        // The packed-sequence feature and the --spec modules choose their attention by themselves.
        if (c.is(flag::context_parallel_algo, "kvallgather_cp_algo") && c.is_installed(feature::context_parallel) &&
            !c.on(flag::reset_attention_mask) && architecture::uses_transformer_engine(c) &&
            architecture::layer_spec(c) == architecture::Spec::stock) {
          c.require_one_of(flag::context_parallel_algo, flag::shape_order, {"SBH"});
        }
      },
  },
  Rule{
    .name = "ulysses-with-learned-positions",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .before = release::llm(2, 3),
    .why = "Ulysses gives each rank its part of the tokens and all of the positions, so the two embeddings differ in "
           "length.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/utils.py:_get_batch_on_this_cp_rank_in_ulysses_cp",
    .bad = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-flash-attn",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-flash-attn "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (uses_cp_algo(c, "ulysses_cp_algo") && c.entry() == "pretrain_gpt.py" &&
            c.is(flag::position_embedding_type, "learned_absolute") && c.on(flag::add_position_embedding)) {
          c.report(flag::context_parallel_algo, "ulysses_cp_algo cannot split a model with learned positions{}",
                   c.is_given(flag::position_embedding_type) ? "" : ", which are the default")
            .also(flag::position_embedding_type)
            .fix(flag::context_parallel_algo, "megatron_cp_algo");
        }
      },
  },
};

const Registration k_registration(part::llm_context_parallel, k_steps);

}  // namespace
}  // namespace trainplan::features::context_parallel_llm
