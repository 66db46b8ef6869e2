// Options for trying a job out: a process group with no peers, and faults that are injected on purpose.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::fault_tolerance {
namespace {

bool injects_faults(Reader& c) {
  return c.has(flag::fault_injector_ranks) || c.has(flag::fault_injector_num_ranks);
}

void check_injection(Context& c) {
  // A later start is set up only if the run gets there.
  if (!injects_faults(c) || (c.has(flag::fault_injector_delay_start_iteration) &&
                             c[flag::fault_injector_delay_start_iteration] >= c[flag::train_iters])) {
    return;
  }
  const bool names_ranks = c.has(flag::fault_injector_ranks);
  const Flag ranks = names_ranks ? Flag(flag::fault_injector_ranks) : Flag(flag::fault_injector_num_ranks);
  if (names_ranks && c.has(flag::fault_injector_num_ranks)) {
    c.report(ranks, "--fault-injector-ranks cannot be used with --fault-injector-num-ranks")
      .fix_by_removing(flag::fault_injector_num_ranks);
  } else if (!c.has(flag::fault_injector_fault_types)) {
    c.require_on(ranks, flag::fault_injector_fault_types);
  } else if (!c.has(flag::fault_injector_fault_delay) && !c.has(flag::fault_injector_mtti_seconds)) {
    c.report(ranks, "{} needs --fault-injector-fault-delay or --fault-injector-mtti-seconds", c.spelling(ranks))
      .missing(flag::fault_injector_fault_delay);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "fake-process-group-with-flex-dispatcher",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "The flex dispatcher talks to its peers outside the process group, and a fake group has none.",
    .upstream = k_validate_args,
    .upstream_names = "fake_process_group",
    .bad = "--fake-process-group --num-experts 8 --disable-bias-linear --moe-token-dispatcher-type flex",
    .good = "--fake-process-group",
    .check =
      [](Context& c) {
        if (c.on(flag::fake_process_group)) {
          c.require_one_of(flag::fake_process_group, flag::moe_token_dispatcher_type, {"alltoall", "allgather"});
        }
      },
  },
  Rewrite{
    // The checks of both flags come first, and see what the user gave.
    .moment = Moment::post_validate,
    .since = release::megatron(0, 16),
    .sets = {flag::check_for_nan_in_loss_and_grad, flag::enable_gloo_process_groups},
    .because = "the process group is a fake that exchanges nothing",
    .apply =
      [](Context& c) {
        if (c.on(flag::fake_process_group)) {
          c.set(flag::check_for_nan_in_loss_and_grad, false);
          c.set(flag::enable_gloo_process_groups, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .apply =
      [](Context& c) {
        if (injects_faults(c) && runs(c, During::training)) {
          c.need_from_machine("nvidia_resiliency_ext");
        }
      },
  },
  Rule{
    .name = "fault-injection-incomplete",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 18),
    .when = "when the fault is set up",
    .why = "An injected fault needs its ranks, given in one way, a type and a time. None of them has a default.",
    .upstream = "Megatron-LM:megatron/core/fault_injector.py",
    .bad = "--fault-injector-ranks 1 --fault-injector-fault-types sigkill",
    .good = "--fault-injector-ranks 1 --fault-injector-fault-types sigkill --fault-injector-fault-delay 60",
    .check = check_injection,
  },
};

const Registration k_registration({.id = feature::fault_tolerance, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::fault_tolerance
