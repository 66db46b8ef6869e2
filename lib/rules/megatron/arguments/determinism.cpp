// --deterministic-mode, and the iterations that a rerun skips.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::determinism {
namespace {

constexpr std::string_view k_algorithms[] = {"Tree", "Ring", "CollnetDirect", "CollnetChain", "^NVLS"};

constexpr Step k_steps[] = {
  Rule{
    .name = "deterministic-mode-with-fused-kernel",
    .moment = Moment::arguments,
    .why = "Flash attention's backward pass and the fused cross entropy add in an order that varies from run to run.",
    .upstream = k_validate_args,
    .upstream_names = "deterministic_mode",
    .bad = "--deterministic-mode --use-flash-attn",
    .good = "--deterministic-mode",
    .check =
      [](Context& c) {
        if (c.on(flag::deterministic_mode)) {
          c.require_off(flag::deterministic_mode, flag::use_flash_attn);
          c.require_off(flag::deterministic_mode, flag::cross_entropy_loss_fusion);
        }
      },
  },
  Rule{
    .name = "deterministic-mode-with-free-nccl-algorithm",
    .moment = Moment::arguments,
    .why = "The order of an all-reduce's additions depends on its algorithm, so NCCL_ALGO must pin one. Megatron makes "
           "the check on NPUs too.",
    .upstream = k_validate_args,
    .upstream_names = "deterministic_mode",
    .bad = "NCCL_ALGO=NVLS --deterministic-mode",
    .good = "NCCL_ALGO=Ring --deterministic-mode",
    .check =
      [](Context& c) {
        if (!c.on(flag::deterministic_mode)) {
          return;
        }
        if (const auto algorithm = c.env("NCCL_ALGO"); algorithm && std::ranges::count(k_algorithms, *algorithm) == 0) {
          c.report_env("NCCL_ALGO", "--deterministic-mode cannot be used with NCCL_ALGO={}", abridged(*algorithm))
            .help("set it to Ring, Tree, CollnetDirect, CollnetChain or ^NVLS");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .apply =
      [](Context& c) {
        if (c.on(flag::deterministic_mode)) {
          c.need_env("NCCL_ALGO", "Ring");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::iterations_to_skip},
    .because = "the tracker file adds to it",
    .apply =
      [](Context& c) {
        if (c.has(flag::result_rejected_tracker_filename)) {
          c.set(flag::iterations_to_skip, Value::unknown("the file of --result-rejected-tracker-filename"));
        }
      },
  },
};

const Registration k_registration({.id = feature::determinism, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::determinism
