// --stage dpo: a policy and a frozen reference model, each run on a chosen and a rejected answer.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "job/training_run.hpp"

namespace trainplan::features::dpo {
namespace {

bool compares_pairs(Reader& c) {
  return training_run::posttrains(c) && c.is(flag::stage, "dpo") && c.on(flag::is_pairwise_dataset);
}

void check_features(Context& c) {
  if (!compares_pairs(c)) {
    return;
  }
  const auto refuse = [&](Flag option) {
    c.report(option, "--stage dpo cannot be used with {}", c.shown(option)).fix_by_removing(option);
  };
  if (c.is_since(release::llm(2, 3)) && c.on(flag::reset_attention_mask)) {
    refuse(flag::reset_attention_mask);
  }
  if (c.on(flag::mtp_num_layers)) {
    refuse(flag::mtp_num_layers);
  }
  if (c.is(flag::loss_compute_mode, "chunk") && architecture::holds_all_logits(c)) {
    refuse(flag::loss_compute_mode);
  }
}

void check_pipeline(Context& c) {
  // Only Megatron's interleaved schedule is told of the other shapes.
  const auto keeps_shapes = [&] {
    return !c.has(flag::virtual_pipeline_model_parallel_size) || c.on(flag::recompute_in_advance) ||
           c.on(flag::recompute_in_bubble);
  };
  if (compares_pairs(c) && c[flag::pipeline_model_parallel_size] > 1 && keeps_shapes() &&
      !c.on(flag::variable_seq_lengths)) {
    const BoolFlag cure = c.has_flag(flag::no_pad_to_seq_lengths) ? flag::no_pad_to_seq_lengths
                                                                  : flag::variable_seq_lengths;
    c.report(flag::pipeline_model_parallel_size, "without {}, a DPO stage sends four times what the next one receives",
             c.spelling(cure))
      .missing(cure)
      .fix(cure, true);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "wandb-name-without-use-wandb",
    .why = "MindSpeed-LLM wants its own switch beside Megatron's wandb flags, in every kind of job.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/dpo/dpo.py:validate_args",
    .bad = "--wandb-project models --wandb-exp-name first --wandb-save-dir out",
    .good = "--wandb-project models --wandb-exp-name first --wandb-save-dir out --use-wandb",
    .check =
      [](Context& c) {
        if (!c.on(flag::use_wandb) && c.on(flag::wandb_exp_name)) {
          c.require_on(flag::wandb_exp_name, flag::use_wandb);
        }
      },
  },
  Rule{
    .name = "dpo-with-unsupported-feature",
    .moment = Moment::train,
    .during = During::forward,
    .why = "DPO asks the model for logits and gives it no labels, which prediction layers and the chunked loss need. "
           "Its pairs come without the boundaries that packed documents need.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/dpo/dpo_model.py:DPOModel.__call__",
    .bad = "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --position-embedding-type rope --mtp-num-layers 1 without --mock-data",
    .good = "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
            "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check = check_features,
  },
  Rule{
    .name = "dpo-pipeline-with-fixed-shapes",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "the job is likely to hang or stop in the first step",
    .why = "A DPO stage passes on both answers from both models. Only the interleaved schedule is told of that; the "
           "plain one must be made to exchange shapes first. A few of upstream's examples do neither.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/dpo/dpo.py:register_patches",
    .bad =
      "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
      "--tokenizer-name-or-path . --position-embedding-type rope --pipeline-model-parallel-size 2 without --mock-data",
    .good = "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
            "--tokenizer-name-or-path . --position-embedding-type rope --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 without --mock-data",
    .check = check_pipeline,
  },
  Rule{
    .name = "dpo-with-evaluation",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::evaluation,
    .when = "the job is likely to stop at the first evaluation",
    .why = "DPO reports its metrics as vectors of one element, and evaluation adds each in place to a scalar, which "
           "PyTorch refuses. Upstream's examples all leave evaluation out.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/dpo/dpo_trainer.py:loss_func",
    .bad =
      "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
      "--tokenizer-name-or-path . --position-embedding-type rope --split 90,10,0 --eval-iters 1 without --mock-data",
    .good =
      "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
      "--tokenizer-name-or-path . --position-embedding-type rope --split 100,0,0 --eval-iters 0 without --mock-data",
    .check =
      [](Context& c) {
        if (compares_pairs(c)) {
          c.report(flag::eval_iters, "--stage dpo cannot add up the metrics of a validation or test set")
            .fix(flag::eval_iters, 0);
        }
      },
  },
  Rule{
    .name = "dpo-with-hybrid-context-parallel",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "DPO cuts its batch with an older copy of the code, which asks for the hybrid groups in a module that never "
           "made them.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/dpo/dpo_trainer.py:get_batch",
    .bad =
      "posttrain_gpt.py --stage dpo --is-pairwise-dataset --is-instruction-dataset --data-path pairs --tokenizer-type "
      "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope --use-flash-attn "
      "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2 without --mock-data",
    .good = "posttrain_gpt.py --stage dpo --is-pairwise-dataset --is-instruction-dataset --data-path pairs "
            "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope "
            "--use-flash-attn --context-parallel-size 4 --context-parallel-algo ulysses_cp_algo without --mock-data",
    .check =
      [](Context& c) {
        if (compares_pairs(c) && uses_cp_algo(c, "hybrid_cp_algo")) {
          c.report(flag::context_parallel_algo, "--stage dpo cannot split its batch for hybrid_cp_algo")
            .fix({{flag::context_parallel_algo, Value("megatron_cp_algo")}, {flag::ulysses_degree_in_cp, Value()}});
        }
      },
  },
};

const Registration k_registration({.id = feature::dpo, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::dpo
