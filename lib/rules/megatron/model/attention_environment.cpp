// The variables from which Transformer Engine's attention takes its settings, and the flags that they must agree with.

#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::attention_environment {
namespace {

constexpr std::string_view k_engine_attention =
  "Megatron-LM:megatron/core/extensions/transformer_engine.py:TEDotProductAttention.__init__";

constexpr std::string_view k_layer_scaling_variable = "NVTE_APPLY_QK_LAYER_SCALING";
constexpr std::string_view k_nondeterminism_variable = "NVTE_ALLOW_NONDETERMINISTIC_ALGO";

struct BackendVariable {
  std::string_view name;
  std::string_view backend;
};

constexpr BackendVariable k_backend_variables[] = {
  {"NVTE_FLASH_ATTN", "flash"},
  {"NVTE_FUSED_ATTN", "fused"},
  {"NVTE_UNFUSED_ATTN", "unfused"},
};

constexpr std::pair<std::string_view, int> k_version_variables[] = {
  {"NVTE_FLASH_ATTN_V2", 2},
  {"NVTE_FLASH_ATTN_V3", 3},
  {"NVTE_FLASH_ATTN_V4", 4},
};

bool has_engine_attention(Reader& c) {
  return !c.is(flag::transformer_impl, "local") && architecture::layer_spec(c) == architecture::Spec::stock;
}

/// Whether the input sets the variable to something that `bool(int(value))` does not turn into `wanted`.
bool is_set_against(Reader& c, std::string_view variable, bool wanted) {
  const std::optional<std::string_view> text = c.env(variable);
  if (!text) {
    return false;
  }
  const std::optional<std::int64_t> number = parse_python_int(*text);
  return !number || (*number != 0) != wanted;
}

void check_backend_variables(Context& c) {
  for (const BackendVariable& variable : k_backend_variables) {
    const std::optional<std::string_view> text = c.env(variable.name);
    if (!text || !architecture::builds_gpt(c)) {
      continue;
    }
    const std::string_view wanted = c.is_one_of(flag::attention_backend, {"auto", variable.backend}) ? "1" : "0";
    if (*text != wanted) {
      c.report_env(variable.name, "{}={} contradicts {}, which needs it to be {}", variable.name, abridged(*text),
                   c.shown(flag::attention_backend), wanted)
        .missing(flag::attention_backend)
        .help(fmt::format("unset {}, and choose with --attention-backend alone", variable.name));
    }
  }
}

void check_version_variables(Context& c) {
  if (!c.has(flag::flash_attention_version) || !architecture::builds_gpt(c)) {
    return;
  }
  for (const auto& [variable, version] : k_version_variables) {
    if (c[flag::flash_attention_version] != version && c.env(variable).value_or("0") != "0") {
      c.report_env(variable, "{} needs {} to be 0", c.shown(flag::flash_attention_version), variable)
        .help(fmt::format("unset {}, and choose with --flash-attention-version alone", variable));
    }
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "attention-backend-contradicts-environment",
    .moment = Moment::model,
    // MindSpeed-LLM's model skips the constructor that has this check.
    .stacks = k_megatron | k_mindspeed,
    .why = "Megatron sets Transformer Engine's three back-end variables from the flag, and refuses to overwrite "
           "another value. The default, `auto`, wants all three to be 1.",
    .upstream = "Megatron-LM:megatron/core/models/common/language_module/language_module.py:_set_attention_backend",
    .bad = "NVTE_FUSED_ATTN=0 --use-flash-attn --transformer-impl transformer_engine",
    .good = "NVTE_FUSED_ATTN=0 --use-flash-attn --transformer-impl transformer_engine --attention-backend flash",
    .check =
      [](Context& c) {
        check_backend_variables(c);
        check_version_variables(c);
      },
  },
  Rule{
    .name = "layer-scaling-contradicts-environment",
    .moment = Moment::model,
    .stacks = k_megatron,
    .why = "Transformer Engine takes this setting only from the environment, so Megatron insists that the two agree.",
    .upstream = k_engine_attention,
    .bad = "NVTE_APPLY_QK_LAYER_SCALING=1 --transformer-impl transformer_engine",
    .good = "NVTE_APPLY_QK_LAYER_SCALING=0 --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        const bool scales = c.on(flag::apply_query_key_layer_scaling);
        if (is_set_against(c, k_layer_scaling_variable, scales) && has_engine_attention(c)) {
          c.report_env(k_layer_scaling_variable, "{} must be {} {} --apply-query-key-layer-scaling",
                       k_layer_scaling_variable, scales ? 1 : 0, scales ? "with" : "without")
            .missing(flag::apply_query_key_layer_scaling);
        }
      },
  },
  Rule{
    .name = "deterministic-mode-contradicts-environment",
    .moment = Moment::model,
    .stacks = k_megatron,
    .why = "Transformer Engine picks deterministic attention kernels only when its own variable tells it to.",
    .upstream = k_engine_attention,
    .bad = "NVTE_ALLOW_NONDETERMINISTIC_ALGO=1 --transformer-impl transformer_engine --deterministic-mode",
    .good = "NVTE_ALLOW_NONDETERMINISTIC_ALGO=0 --transformer-impl transformer_engine --deterministic-mode",
    .check =
      [](Context& c) {
        if (c.on(flag::deterministic_mode) && is_set_against(c, k_nondeterminism_variable, false) &&
            has_engine_attention(c)) {
          c.report_env(k_nondeterminism_variable, "--deterministic-mode needs {}=0", k_nondeterminism_variable);
        }
      },
  },
  Rewrite{
    .moment = Moment::model,
    .stacks = k_megatron,
    .because = "Transformer Engine reads these settings from the environment",
    .apply =
      [](Context& c) {
        if (c.on(flag::apply_query_key_layer_scaling) && has_engine_attention(c)) {
          c.need_env(k_layer_scaling_variable, "1");
        }
        if (c.on(flag::deterministic_mode) && has_engine_attention(c)) {
          c.need_env(k_nondeterminism_variable, "0");
        }
      },
  },
};

const Registration k_registration(part::attention_environment, k_steps);

}  // namespace
}  // namespace trainplan::features::attention_environment
