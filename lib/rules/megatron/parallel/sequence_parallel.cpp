// Sequence parallelism, and the order of communication that tensor parallelism relies on.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::sequence_parallel {
namespace {

constexpr std::string_view k_connections = "CUDA_DEVICE_MAX_CONNECTIONS";

bool needs_one_connection(Reader& c) {
  return (c[flag::tensor_model_parallel_size] > 1 || c[flag::context_parallel_size] > 1) &&
         !c.on(flag::use_torch_fsdp2) && !c.on(flag::use_custom_fsdp) && !c.on(flag::overlap_moe_expert_parallel_comm);
}

/// Whether Blackwell GPUs are exempt. Both Ascend stacks report an older architecture.
bool depends_on_gpu(Reader& c) {
  return c.is_stack(k_megatron) && (c[flag::tensor_model_parallel_size] == 1 || c.is_since(release::megatron(0, 13)));
}

std::string_view parallelism(Reader& c) {
  return c[flag::tensor_model_parallel_size] > 1 ? "tensor" : "context";
}

/// UCC refuses a single connection, so with it the job can start only on a GPU that is exempt.
bool counts_on_exemption(Reader& c) {
  return c.is(flag::pipeline_model_parallel_comm_backend, "ucc") && depends_on_gpu(c);
}

bool has_wrong_connections(Reader& c) {
  const auto value = c.env(k_connections);
  return value && *value != "1" && needs_one_connection(c);
}

/// Whether the file's path names a Blackwell GPU, as in `recipes/gb200/llama.yaml`.
bool is_filed_under_blackwell(const Context& c) {
  constexpr std::string_view k_chips[] = {"b200", "b300", "gb200", "gb300", "blackwell"};
  const Location where = c.resolution().job->launch->where;
  std::string path = where ? to_lower(where.file->path) : "";
  std::ranges::replace_if(path, [](char letter) { return contains("/._-", std::string_view(&letter, 1)); }, ' ');
  const std::vector<std::string_view> words = split_words(path);
  return std::ranges::find_first_of(words, k_chips) != words.end();
}

/// Whether the job may well start all the same. That takes a sign of Blackwell: a number format that no older GPU has,
/// the ucc backend, or the file's path. In Megatron-LM 0.12 the exemption is narrow, and needs no sign.
bool is_likely_exempt(Context& c) {
  return depends_on_gpu(c) &&
         (!c.is_since(release::megatron(0, 13)) || c.on(flag::fp4) || c.is(flag::fp8_recipe, "mxfp8") ||
          counts_on_exemption(c) || is_filed_under_blackwell(c));
}

void check_connections(Context& c) {
  if (!has_wrong_connections(c) || is_likely_exempt(c)) {
    return;
  }
  Finding& finding = c.report_env(k_connections, "{} parallelism needs {}=1", parallelism(c), k_connections)
                       .help(fmt::format("export {}=1", k_connections));
  if (depends_on_gpu(c)) {
    finding.note(
      "Blackwell and later GPUs are exempt; on those, pass --ignore device-connections-not-one to trainplan");
  }
}

void check_hybrid_context(Context& c) {
  constexpr Flag k_switch = flag::hybrid_context_parallel;
  if (!c.on(k_switch)) {
    return;
  }
  c.require_equal(k_switch, flag::pipeline_model_parallel_size, 1);
  if (c.parsed(flag::enable_cuda_graph).is_truthy()) {
    c.report(k_switch, "--hybrid-context-parallel cannot be used with --enable-cuda-graph")
      .fix_by_removing(flag::enable_cuda_graph);
  }
  c.require_off(k_switch, flag::use_megatron_fsdp);
  c.require_one_of(k_switch, flag::dataloader_type, {"single"});
  c.require_on(k_switch, flag::calculate_per_token_loss);
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::sequence_parallel},
    .because = "there is no tensor parallelism",
    .apply =
      [](Context& c) {
        if (c.on(flag::sequence_parallel) && c[flag::tensor_model_parallel_size] == 1) {
          c.set(flag::sequence_parallel, false);
        }
      },
  },
  Rule{
    .name = "tp-overlap-without-sequence-parallel",
    .moment = Moment::arguments,
    .why = "What is overlapped is the all-gather and reduce-scatter of sequence parallelism, which is switched off "
           "when TP is 1.",
    .upstream = k_validate_args,
    .upstream_names = "tp_comm_overlap",
    .bad = "--tp-comm-overlap --tensor-model-parallel-size 2 --transformer-impl transformer_engine --use-flash-attn",
    .good =
      "--tensor-model-parallel-size 2 --transformer-impl transformer_engine --use-flash-attn --normalization RMSNorm",
    .check =
      [](Context& c) {
        if (!c.on(flag::tp_comm_overlap) || c.on(flag::sequence_parallel)) {
          return;
        }
        if (c.is_given(flag::sequence_parallel)) {
          c.require_at_least(flag::tp_comm_overlap, flag::tensor_model_parallel_size, 2);
        } else {
          c.require_on(flag::tp_comm_overlap, flag::sequence_parallel);
        }
      },
  },
  Rule{
    .name = "hybrid-context-parallel-unsupported",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "Hybrid context parallelism shares out each batch by the lengths of its samples. It has its own loop over "
           "them, for one stage and the plain data loader, and ranks get unequal numbers of tokens.",
    .upstream = k_validate_args,
    .upstream_names = "hybrid_context_parallel",
    .bad = "--hybrid-context-parallel",
    .good = "--calculate-per-token-loss",
    .check = check_hybrid_context,
  },
  Rule{
    .name = "device-connections-not-one",
    .moment = Moment::arguments,
    .why = "Megatron overlaps communication by launching it just before a kernel, and only a single hardware queue "
           "keeps that order. It makes the check on NPUs too.",
    .upstream = k_validate_args,
    .upstream_names = "get_device_arch_version",
    .bad = "CUDA_DEVICE_MAX_CONNECTIONS=8 --tensor-model-parallel-size 2",
    .good = "CUDA_DEVICE_MAX_CONNECTIONS=1 --tensor-model-parallel-size 2",
    .check = check_connections,
  },
  Rewrite{
    .moment = Moment::arguments,
    .apply =
      [](Context& c) {
        if (needs_one_connection(c) && !counts_on_exemption(c)) {
          c.need_env(k_connections, "1");
        }
      },
  },
  Rule{
    .name = "device-connections-need-blackwell",
    .severity = Severity::warning,
    .moment = Moment::arguments,
    .stacks = k_megatron,
    .why = "Megatron insists on a single hardware queue only on GPUs before Blackwell, and trainplan cannot see the "
           "GPU. Megatron-LM 0.12 makes that exception for context parallelism alone.",
    .upstream = k_validate_args,
    .upstream_names = "get_device_arch_version",
    .bad =
      "CUDA_DEVICE_MAX_CONNECTIONS=8 --context-parallel-size 2 --transformer-impl transformer_engine --use-flash-attn "
      "--fp8-format e4m3 --fp8-recipe mxfp8",
    .good =
      "CUDA_DEVICE_MAX_CONNECTIONS=1 --context-parallel-size 2 --transformer-impl transformer_engine --use-flash-attn",
    .check =
      [](Context& c) {
        if (needs_one_connection(c) && counts_on_exemption(c) && c.env(k_connections) != "1") {
          c.report(flag::pipeline_model_parallel_comm_backend,
                   "before Blackwell, {} parallelism needs {}=1, which the ucc backend refuses", parallelism(c),
                   k_connections);
        } else if (has_wrong_connections(c) && is_likely_exempt(c)) {
          c.report_env(k_connections, "before Blackwell, {} parallelism stops the job unless {}=1", parallelism(c),
                       k_connections);
        }
      },
  },
};

const Registration k_registration({.id = feature::sequence_parallel, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::sequence_parallel
