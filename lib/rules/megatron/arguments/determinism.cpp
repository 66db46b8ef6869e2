// --deterministic-mode, and the iterations that a rerun skips.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::determinism {
namespace {

constexpr std::string_view k_algorithms[] = {"Tree", "Ring", "CollnetDirect", "CollnetChain", "^NVLS"};

constexpr std::string_view k_determinism = "Megatron-LM:megatron/training/determinism.py";

void check_algorithm_list(Context& c) {
  const auto algorithms = c.on(flag::deterministic_mode) ? c.env("NCCL_ALGO") : std::nullopt;
  if (!algorithms) {
    return;
  }
  std::vector<std::string_view> names = split(*algorithms, ',');
  std::erase_if(names, [](std::string_view name) { return trim(name).empty(); });
  const auto is_fixed = [](std::string_view name) {
    return trim(name) != "Tree" && std::ranges::count(k_algorithms, trim(name)) > 0;
  };
  if (names.empty() || !std::ranges::all_of(names, is_fixed)) {
    c.report_env("NCCL_ALGO", "--deterministic-mode cannot be used with NCCL_ALGO={}", abridged(*algorithms))
      .help("leave it unset, or set it to Ring, CollnetDirect, CollnetChain or ^NVLS");
  }
}

void check_library_variables(Context& c) {
  if (!c.on(flag::deterministic_mode)) {
    return;
  }
  const auto refuse_unless = [&](std::string_view name, bool (*is_accepted)(std::string_view)) {
    if (const auto value = c.env(name); value && !is_accepted(*value)) {
      c.report_env(name, "--deterministic-mode cannot be used with {}={}", name, abridged(*value))
        .help("leave it unset, and Megatron chooses a value");
    }
  };
  refuse_unless("NVTE_ALLOW_NONDETERMINISTIC_ALGO", [](std::string_view value) { return value == "0"; });
  refuse_unless("CUBLAS_WORKSPACE_CONFIG",
                [](std::string_view value) { return value == ":4096:8" || value == ":16:8"; });
  refuse_unless("MAMBA_DETERMINISTIC", [](std::string_view value) { return value.empty() || value.front() == '1'; });
}

constexpr Rule k_with_fused_kernel{
  .name = "deterministic-mode-with-fused-kernel",
  .moment = Moment::arguments,
  .before = release::megatron(0, 19),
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
};

constexpr Rule k_with_free_algorithm{
  .name = "deterministic-mode-with-free-nccl-algorithm",
  .moment = Moment::arguments,
  .before = release::megatron(0, 19),
  .why =
    "The order of an all-reduce's additions depends on its algorithm, so NCCL_ALGO must pin one. Megatron makes "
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
};

constexpr Step k_steps[] = {
  k_with_fused_kernel,
  variant_of(k_with_fused_kernel,
             {
               .since = release::megatron(0, 19),
               .why = "The fused cross entropy and the overlapped tensor-parallel collectives add in an order that "
                      "varies from run to run.",
               .upstream = k_determinism,
               .bad = "--deterministic-mode --cross-entropy-loss-fusion",
               .check =
                 [](Context& c) {
                   if (c.on(flag::deterministic_mode)) {
                     c.require_off(flag::deterministic_mode, flag::cross_entropy_loss_fusion);
                     c.require_off(flag::deterministic_mode, flag::tp_comm_overlap);
                   }
                 },
             }),
  k_with_free_algorithm,
  variant_of(k_with_free_algorithm,
             {
               .since = release::megatron(0, 19),
               .why = "The order of an all-reduce's additions depends on its algorithm, so NCCL_ALGO may name only "
                      "those with a fixed order. Tree is not one of them.",
               .upstream = k_determinism,
               .bad = "NCCL_ALGO=Tree --deterministic-mode",
               .check = check_algorithm_list,
             }),
  Rule{
    .name = "deterministic-mode-with-contrary-variable",
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .why = "Transformer Engine, cuBLAS and the Mamba kernels each have a variable that picks repeatable algorithms. "
           "Megatron refuses a value that says otherwise.",
    .upstream = k_determinism,
    .bad = "NVTE_ALLOW_NONDETERMINISTIC_ALGO=1 --deterministic-mode",
    .good = "NVTE_ALLOW_NONDETERMINISTIC_ALGO=0 --deterministic-mode",
    .check = check_library_variables,
  },
  Rewrite{
    .moment = Moment::arguments,
    .before = release::megatron(0, 19),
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
