#include "plan/fit/side_effects.hpp"

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/rampup.hpp"
#include "job/routing.hpp"
#include "plan/fit/base_job.hpp"

namespace trainplan::fit {
namespace {

/// Edits to a job. Sizes are compared as the flags state them, because the job's own layout may be invalid.
class Change {
public:
  Change(const Checked& job, const Edits& edits, const Checked* edited = nullptr)
      : m_job(job), m_edits(edits), m_edited(edited), m_before(job.resolution) {}

  Reader& before() { return m_before; }
  /// Not for the tests of serious effects, which run before any candidate is checked.
  Reader after() const { return Reader(m_edited->resolution); }

  bool touches(Flag flag) const { return std::ranges::count(m_edits, flag, &Edit::flag) > 0; }
  bool touches_any(std::span<const Flag> flags) const {
    return std::ranges::any_of(flags, [this](Flag flag) { return touches(flag); });
  }
  bool touches_any(std::initializer_list<Flag> flags) const { return touches_any(std::span(flags)); }

  /// Whether `measure`, a function of the stated flags, gives another result after the edits.
  template <typename Measure>
  bool alters(const Measure& measure) const {
    const auto old_value = [this](Flag flag) { return m_job.job->arguments.values[flag.index]; };
    const auto new_value = [&](Flag flag) {
      const auto edit = std::ranges::find(m_edits, flag, &Edit::flag);
      return edit != m_edits.end() ? edit->value : old_value(flag);
    };
    return measure(old_value) != measure(new_value);
  }

private:
  const Checked& m_job;
  const Edits& m_edits;
  const Checked* m_edited;
  Reader m_before;
};

Int size_in(const Value& value) {
  return value.type() == Value::Type::integer ? value.integer() : 1;
}

bool alters_replicas(const Change& change) {
  return change.alters([](const auto& stated) {
    return size_in(stated(flag::tensor_model_parallel_size)) * size_in(stated(flag::pipeline_model_parallel_size)) *
           size_in(stated(flag::context_parallel_size));
  });
}

// What is trained.

/// Whether one call of a router is given other tokens: it sees its own rank's part of one microbatch.
bool regroups_routed_tokens(Change& change) {
  Reader& c = change.before();
  if (!c.is_set(flag::num_experts)) {
    return false;
  }
  if (change.touches_any({flag::micro_batch_size, flag::context_parallel_size, flag::context_parallel_algo,
                          flag::ulysses_degree_in_cp, flag::moe_tp_extend_ep})) {
    return true;
  }
  const bool cuts_sequence_otherwise = change.alters([](const auto& stated) {
    return stated(flag::sequence_parallel) == Value(true) ? size_in(stated(flag::tensor_model_parallel_size)) : 1;
  });
  // This dispatcher first gathers the router's logits from the tensor-parallel ranks.
  return cuts_sequence_otherwise &&
         (!c.is(flag::moe_token_dispatcher_type, "alltoall_seq") || c.on(flag::moe_tp_extend_ep));
}

bool drops_other_tokens(Change& change) {
  Reader& c = change.before();
  // A negative factor means none.
  return c.is_given(flag::moe_expert_capacity_factor) && regroups_routed_tokens(change) &&
         c.has(flag::moe_expert_capacity_factor) && c[flag::moe_expert_capacity_factor] >= 0;
}

bool balances_other_tokens(Change& change) {
  return regroups_routed_tokens(change) && change.before().is(flag::moe_router_load_balancing_type, "sinkhorn");
}

bool regroups_experts(Change& change) {
  Reader& c = change.before();
  return change.touches(flag::expert_model_parallel_size) &&
         c.is(flag::moe_router_load_balancing_type, "group_limited_greedy") && !c.has(flag::moe_router_num_groups);
}

/// MindSpeed-LLM has one attention with the fused kernel and others without, and each reads options of its own.
bool reads_other_attention_options(Change& change) {
  if (!change.touches(flag::use_flash_attn)) {
    return false;
  }
  Reader& c = change.before();
  return c.is_given(flag::interleave_sliding_window) || c.is_given(flag::query_pre_attn_scalar) ||
         (c.is_given(flag::attn_logit_softcapping) && c.is(flag::position_embedding_type, "alibi")) ||
         (c.has(flag::sliding_window) && c[flag::seq_length] > c[flag::sliding_window]);
}

/// Megatron sums these counts over the tensor- and context-parallel ranks, but not over the microbatches.
bool alters_microbatch_balancing_loss(Change& change) {
  Reader& c = change.before();
  return change.touches(flag::micro_batch_size) && c.is_set(flag::num_experts) &&
         (routing::adds_loss(c, "aux_loss") || routing::adds_loss(c, "pai_megatron_aux_loss")) &&
         !c.on(flag::use_global_aux_loss);
}

/// MindSpeed-LLM's own balancing losses depend on the shape of the router's input, even those for each sequence.
bool alters_local_balancing_loss(Change& change) {
  if (!regroups_routed_tokens(change)) {
    return false;
  }
  Reader& c = change.before();
  if (c.is(flag::moe_router_load_balancing_type, "group_limited_greedy")) {
    return c.on(flag::moe_aux_loss_coeff) || c.on(flag::moe_device_level_aux_loss_coeff) ||
           c.on(flag::moe_comm_aux_loss_coeff);
  }
  return c.is(flag::moe_router_load_balancing_type, "none") && c.on(flag::seq_aux) && c.on(flag::moe_aux_loss_coeff);
}

bool reweighs_tokens(Change& change) {
  Reader& c = change.before();
  // A script of the user's own may mask its loss in any way.
  return change.touches(flag::micro_batch_size) && !c.on(flag::calculate_per_token_loss) &&
         (c.on(flag::eod_mask_loss) || c.on(flag::is_instruction_dataset) || !c.program().is_known());
}

bool reorders_samples(Change& change) {
  return (change.touches(flag::micro_batch_size) || alters_replicas(change)) &&
         change.before().is(flag::dataloader_type, "cyclic");
}

bool rounds_batches_otherwise(Change& change) {
  const auto samples_taken = [](Reader& c) {
    std::vector<Int> batches = features::rampup::training_batches(c);
    for (Int& batch : batches) {
      batch -= batch % features::rampup::pass_size(c);
    }
    return batches;
  };
  Reader after = change.after();
  return change.before().on(flag::decrease_batch_size_if_needed) &&
         samples_taken(change.before()) != samples_taken(after);
}

bool moves_default_batch(Change& change) {
  Reader& c = change.before();
  return features::rampup::follows_schedule(c) &&
         (c.on(flag::train_iters) || (c.on(flag::eval_iters) && !c.is_given(flag::eval_global_batch_size))) &&
         c[flag::global_batch_size] != change.after()[flag::global_batch_size];
}

bool pads_vocabulary_otherwise(Change& change) {
  Reader& c = change.before();
  return change.touches(flag::tensor_model_parallel_size) && c.is_known(flag::padded_vocabulary) &&
         c[flag::padded_vocabulary] != change.after()[flag::padded_vocabulary];
}

bool rescales_initial_weights(Change& change) {
  return change.touches(flag::num_layers) && !change.before().on(flag::finetune);
}

// What can be resumed.

/// Even a distributed checkpoint cannot follow these.
bool renames_weights(Change& change) {
  // With Transformer Engine the experts are stored one by one, but MindSpeed's own MoE layers stack them.
  const bool swaps_expert_class = change.touches_any({flag::moe_alltoall_overlap_comm, flag::moe_allgather_overlap_comm,
                                                      flag::moe_fb_overlap}) &&
                                  decided([&] {
                                    return architecture::uses_transformer_engine(change.before());
                                  }).value_or(true);
  return swaps_expert_class ||
         change.touches_any({flag::num_layers, flag::noop_layers, flag::tp_2d, flag::tp_x, flag::moe_tp_extend_ep});
}

bool resizes_tp_or_pp(const Change& change) {
  return change.touches_any({flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size});
}

bool moves_weights(Change& change) {
  const auto moves_layers = [&](Flag split) {
    return split != flag::microbatch_group_size_per_vp_stage && change.touches(split);
  };
  return resizes_tp_or_pp(change) || renames_weights(change) || std::ranges::any_of(split_flags(), moves_layers) ||
         change.touches_any({flag::expert_model_parallel_size, flag::expert_tensor_parallel_size,
                             flag::hybrid_layer_pattern, flag::hybrid_override_pattern});
}

bool resumes_without(Reader& c, Flag refusal) {
  return c.is_set(flag::load) && loads_weights(c) && !c.on(flag::finetune) && !c.on(refusal);
}

bool reshards_on_load(Change& change) {
  return !renames_weights(change) && change.before().on(flag::use_dist_ckpt);
}

bool needs_conversion(Change& change) {
  return moves_weights(change) && loads_weights(change.before()) && !reshards_on_load(change);
}

bool may_need_conversion(Change& change) {
  return moves_weights(change) && loads_weights(change.before()) && reshards_on_load(change);
}

bool stores_optimizer_otherwise(Change& change) {
  Reader& c = change.before();
  // Swapping keeps the torch format's files as they are, and does not know the distributed formats.
  return (change.touches_any({flag::use_distributed_optimizer, flag::compress_optimizer, flag::optimizer}) ||
          (change.touches(flag::swap_optimizer) && c.on(flag::use_dist_ckpt))) &&
         resumes_without(c, flag::no_load_optim);
}

bool strands_optimizer_state(Change& change) {
  Reader& c = change.before();
  return moves_weights(change) && resumes_without(c, flag::no_load_optim) &&
         (!reshards_on_load(change) ||
          (c.on(flag::use_distributed_optimizer) && !c.on(flag::ckpt_fully_parallel_save)));
}

bool strands_random_state(Change& change) {
  Reader& c = change.before();
  return resumes_without(c, flag::no_load_rng) && ((resizes_tp_or_pp(change) && reshards_on_load(change)) ||
                                                   (alters_replicas(change) && c.on(flag::data_parallel_random_init)));
}

enum class Gravity : std::uint8_t { serious, mild };

struct EffectRow {
  std::string_view name;
  SideEffect::Affects affects;
  Gravity gravity;
  bool (*test)(Change&);
  std::string_view message;

  /// Where a value is unknown, the effect cannot be ruled out.
  bool applies_to(Change& change) const {
    return decided([&] { return test(change); }).value_or(true);
  }
  SideEffect effect() const { return {name, affects, std::string(message)}; }
};

using enum SideEffect::Affects;

constexpr EffectRow k_effects[] = {
  {"token-routing", training, Gravity::serious, drops_other_tokens,
   "the experts drop other tokens, because their capacity is for one rank's part of a microbatch"},
  {"token-routing", training, Gravity::serious, balances_other_tokens,
   "tokens go to other experts, because Sinkhorn routing balances one rank's part of a microbatch"},
  {"token-routing", training, Gravity::serious, regroups_experts,
   "tokens go to other experts, because without --moe-router-num-groups the router's groups follow EP"},
  {"attention-options", training, Gravity::serious, reads_other_attention_options,
   "flash attention treats the job's sliding window, scale or soft cap differently"},
  {"balancing-loss", training, Gravity::mild, alters_microbatch_balancing_loss,
   "the experts' balancing loss is taken over a microbatch of another size"},
  {"balancing-loss", training, Gravity::mild, alters_local_balancing_loss,
   "the experts' balancing loss is taken over other tokens"},
  {"loss-averaging", training, Gravity::mild, reweighs_tokens,
   "masked samples weigh differently, because without --calculate-per-token-loss each microbatch is averaged alone"},
  {"data-order", training, Gravity::mild, reorders_samples,
   "the cyclic data loader shuffles differently, so a resumed epoch repeats some samples and skips others"},
  {"batch-size", training, Gravity::mild, rounds_batches_otherwise,
   "--decrease-batch-size-if-needed rounds the global batch to another size"},
  {"batch-size", training, Gravity::mild, moves_default_batch,
   "evaluation and any length in iterations count other samples, because beside a schedule they follow micro batch x "
   "DP"},
  {"vocabulary-padding", training, Gravity::mild, pads_vocabulary_otherwise,
   "the vocabulary is padded to another size, and the padding takes part in the softmax"},
  {"initial-weights", training, Gravity::mild, rescales_initial_weights,
   "a new model starts from weights of another scale, because noop layers count in --num-layers"},
  {"optimizer-format", resuming, Gravity::serious, stores_optimizer_otherwise,
   "the optimizer cannot load the state that the job has saved, and --no-load-optim would start it afresh"},
  {"checkpoint-conversion", resuming, Gravity::mild, needs_conversion,
   "the checkpoint must be converted to this layout"},
  {"checkpoint-conversion", resuming, Gravity::mild, may_need_conversion,
   "a distributed checkpoint is resharded as it loads, but one in the torch format must be converted"},
  {"optimizer-state", resuming, Gravity::mild, strands_optimizer_state,
   "the optimizer's saved state does not fit this layout, and --no-load-optim would start it afresh"},
  {"random-state", resuming, Gravity::mild, strands_random_state,
   "the saved state of the random number generators does not fit this layout"},
};

/// Warnings that a job computes something other than its flags say. A layout that is rid of one computes differently.
constexpr std::string_view k_defects_in_results[] = {
  "alibi-bias-not-applied",
  "alibi-with-flash-attention-sees-ahead",
  "chunk-loss-drops-output-gradient",
  "chunk-loss-ignores-eod-mask",
  "chunk-loss-skips-logit-scaling",
  "chunk-loss-with-instruction-data",
  "dualpipev-unties-mtp-embedding",
  "general-mask-lets-gpt-see-ahead",
  "latent-attention-without-sequence-parallel",
  "layernorm-with-sequence-parallel",
  "noop-layers-with-uneven-split",
  "optimizer-instances-inflate-gradient-norm",
  "recompute-norm-drops-scale-depth",
  "tp-2d-attention-not-joined-over-y",
  "tp-2d-drops-qkv-bias",
  "tp-2d-drops-te-layer-norms",
  "tp-2d-overlap-repeats-bias",
  "tp-2d-scatter-overlap-scrambles-batch",
  "tp-2d-ulysses-exchanges-twice",
  "tp-2d-with-linear-bias",
};

/// Whether or not the finding is suppressed.
bool finds(const Checked& checked, std::string_view rule) {
  return std::ranges::any_of(checked.resolution.findings,
                             [rule](const Finding& finding) { return finding.step->info.name == rule; });
}

}  // namespace

bool loads_weights(Reader& c) {
  // That option converts a Hugging Face model for whatever layout the job has.
  return (c.is_set(flag::load) || c.is_set(flag::pretrained_checkpoint)) && !c.on(flag::enable_hf2mg_convert);
}

bool moves_weights(const Checked& job, const Edits& edits) {
  Change change(job, edits);
  return moves_weights(change);
}

std::vector<SideEffect> side_effects_of(const Checked& job, const Edits& edits, const Checked& edited) {
  std::vector<SideEffect> effects;
  Change change(job, edits, &edited);
  for (const EffectRow& row : k_effects) {
    if (!edits.empty() && row.applies_to(change)) {
      effects.push_back(row.effect());
    }
  }
  for (const std::string_view rule : k_defects_in_results) {
    if (const bool had = finds(job, rule); had != finds(edited, rule)) {
      effects.push_back({"defect", training, fmt::format("it {} the defect {}", had ? "is rid of" : "brings", rule)});
    }
  }
  return effects;
}

std::vector<std::string> serious_effect_names() {
  std::vector<std::string> names;
  for (const EffectRow& row : k_effects) {
    if (row.gravity == Gravity::serious && std::ranges::count(names, row.name) == 0) {
      names.emplace_back(row.name);
    }
  }
  return names;
}

bool SideEffectFilter::admits(const Edits& edits) {
  Change change(m_job, edits);
  const auto* bar = std::ranges::find_if(k_effects, [&](const EffectRow& row) {
    return row.gravity == Gravity::serious && std::ranges::count(m_allowed, row.name) == 0 && row.applies_to(change);
  });
  if (bar == std::end(k_effects)) {
    return true;
  }
  if (std::ranges::count(m_avoided, bar->message, &SideEffect::message) == 0) {
    m_avoided.push_back(bar->effect());
  }
  return false;
}

}  // namespace trainplan::fit
