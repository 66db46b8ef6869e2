// Flags that MindSpeed-LLM has renamed, and still copies to their new names.

#include "engine/context.hpp"

namespace trainplan::features::deprecated_args {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/arguments/deprecated_args.py:validate_args";

struct Renamed {
  enum class Winner { old_name, new_name };

  Flag old_name;
  Flag new_name;
  /// Which value stays when both are set.
  Winner winner = Winner::new_name;
};

constexpr Renamed k_renamed[] = {
  {flag::deprecated_use_deter_comp, flag::npu_deterministic},
  {flag::deprecated_use_mc2, flag::use_ascend_mc2},
  {flag::deprecated_cp_attention_mask_type, flag::attention_mask_type, Renamed::Winner::old_name},
  {flag::deprecated_moe_intermediate_size, flag::moe_ffn_hidden_size, Renamed::Winner::old_name},
  {flag::deprecated_n_group, flag::moe_router_num_groups},
  {flag::deprecated_topk_group, flag::moe_router_group_topk},
  {flag::deprecated_routed_scaling_factor, flag::moe_router_topk_scaling_factor},
  {flag::deprecated_qk_rope_head_dim, flag::qk_pos_emb_head_dim, Renamed::Winner::old_name},
  {flag::deprecated_qk_nope_head_dim, flag::qk_head_dim, Renamed::Winner::old_name},
  {flag::deprecated_multi_head_latent_attention, flag::multi_latent_attention},
  {flag::deprecated_rope_scaling_beta_fast, flag::beta_fast, Renamed::Winner::old_name},
  {flag::deprecated_rope_scaling_beta_slow, flag::beta_slow, Renamed::Winner::old_name},
};

/// Before 26.0 the old name of the scaling factor hands on the value of --topk-group in place of its own.
Flag source_of(const Reader& c, Flag old_name) {
  const bool is_miscopied = old_name == flag::deprecated_routed_scaling_factor && !c.is_since(release::llm(26, 0));
  return is_miscopied ? Flag(flag::deprecated_topk_group) : old_name;
}

/// A rewrite for each row, so that one unknown value leaves the other flags known.
template <std::size_t Row>
constexpr Rewrite copy_to_new_name() {
  return {
    .sets = {k_renamed[Row].new_name},
    .because = "its old name is given",
    .apply =
      [](Context& c) {
        const Renamed& row = k_renamed[Row];
        if (c.on(row.old_name) && (row.winner == Renamed::Winner::old_name || !c.on(row.new_name))) {
          c.set(row.new_name, c.value(source_of(c, row.old_name)));
        }
      },
  };
}

void check_switch_comes_too_late(Context& c, Flag old_name, Flag new_name) {
  if (c.on(old_name) && !c.parsed(new_name).is_truthy()) {
    c.report(old_name, "{} does not install its feature; only {} does", c.spelling(old_name), c.spelling(new_name))
      .fix({Edit(old_name, Value()), Edit(new_name, true)});
  }
}

static_assert(std::size(k_renamed) == 12, "each row needs its rewrite below");

constexpr Step k_steps[] = {
  Rule{
    .name = "old-and-new-flag-disagree",
    .severity = Severity::warning,
    .why = "Both names set one value. For some pairs the old name wins and for others the new one, whatever their "
           "order on the command line.",
    .upstream = k_validator,
    .bad = "--rope-scaling-beta-fast 16 --beta-fast 64",
    .good = "--beta-fast 64",
    .check =
      [](Context& c) {
        for (const auto& [old_name, new_name, winner] : k_renamed) {
          if (c.is_given(old_name) && c.is_given(new_name) && c.on(old_name) && c.on(new_name) &&
              c.value(old_name) != c.value(new_name)) {
            const bool old_wins = winner == Renamed::Winner::old_name;
            c.report(old_name, "{} is ignored in favour of {}", c.shown(old_wins ? new_name : old_name),
                     c.shown(old_wins ? old_name : new_name))
              .fix_by_removing(old_name);
          }
        }
      },
  },
  Rule{
    .name = "old-scaling-factor-miscopied",
    .severity = Severity::warning,
    .before = release::llm(26, 0),
    .why = "The line that should copy --routed-scaling-factor to its new name copies --topk-group instead.",
    .upstream = k_validator,
    .bad = "--routed-scaling-factor 2.5",
    .good = "--moe-router-topk-scaling-factor 2.5",
    .check =
      [](Context& c) {
        constexpr RealFlag k_old = flag::deprecated_routed_scaling_factor;
        if (!c.on(k_old) || c.on(flag::moe_router_topk_scaling_factor)) {
          return;
        }
        const Int copied = c.value_or(flag::deprecated_topk_group, 0);
        if (copied.real() != c[k_old]) {
          c.report(k_old, "{} is lost: the experts' scores are {}", c.shown(k_old),
                   copied == 0 ? "not scaled" : fmt::format("scaled by {}, the value of --topk-group", copied))
            .fix({Edit(k_old, Value()), Edit(flag::moe_router_topk_scaling_factor, Value(c[k_old]))});
        }
      },
  },
  copy_to_new_name<0>(),
  copy_to_new_name<1>(),
  copy_to_new_name<2>(),
  copy_to_new_name<3>(),
  copy_to_new_name<4>(),
  copy_to_new_name<5>(),
  copy_to_new_name<6>(),
  copy_to_new_name<7>(),
  copy_to_new_name<8>(),
  copy_to_new_name<9>(),
  copy_to_new_name<10>(),
  copy_to_new_name<11>(),
  Rule{
    .name = "router-group-topk-zero",
    .since = release::llm(26, 0),
    .why = "A token that may pick from no group of experts has nowhere to go.",
    .upstream = k_validator,
    .bad = "--moe-router-group-topk 0",
    .good = "--moe-router-topk 2",
    .check =
      [](Context& c) {
        if (c.value_or(flag::moe_router_group_topk, 1) == 0) {
          c.report(flag::moe_router_group_topk, "--moe-router-group-topk cannot be 0")
            .fix_by_removing(flag::moe_router_group_topk)
            .invalidates(flag::moe_router_group_topk);
        }
      },
  },
  Rule{
    .name = "old-switch-installs-nothing",
    .severity = Severity::warning,
    .why = "The old name is copied to the new one during validation, after the patches were chosen. The log shows the "
           "feature as on while its code is absent.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --use-mc2",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2",
    .check =
      [](Context& c) {
        check_switch_comes_too_late(c, flag::deprecated_use_mc2, flag::use_ascend_mc2);
        check_switch_comes_too_late(c, flag::deprecated_use_deter_comp, flag::npu_deterministic);
      },
  },
};

const Registration k_registration({.id = feature::deprecated_args, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::deprecated_args
