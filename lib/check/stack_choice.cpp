#include "check/stack_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "base/text.hpp"
#include "check/code/fork_flags.hpp"
#include "check/flag_fit.hpp"
#include "check/unknown_flags.hpp"
#include "check/vendor.hpp"
#include "flags/handles.hpp"
#include "job/shape/model_config.hpp"

namespace trainplan {
namespace {

using Basis = StackChoice::Basis;

std::vector<std::string> features_added_to(const Launch& launch, const CheckOptions& options) {
  std::vector<std::string> features = launch.added_features;
  features.insert(features.end(), options.added_features.begin(), options.added_features.end());
  return features;
}

/// A flag that the user or the code in view has added says nothing of the release.
void excuse_added_flags(std::vector<Demand>& demands, const Launch& launch, const Code& code,
                        const CheckOptions& options) {
  const std::vector<std::string> features = features_added_to(launch, options);
  for (Demand& demand : demands) {
    const auto is_declared = [&](const Checkout* checkout) {
      return checkout != nullptr && checkout->differs_in(demand.spelling);
    };
    const auto is_of_added_feature = [&](const FlagSpec* spec) {
      const auto feature = features.empty() ? std::nullopt : feature_owning(*spec);
      return feature && std::ranges::count(features, name_of(*feature)) > 0;
    };
    if (demand.allowing != k_all_stacks &&
        (std::ranges::count(options.extra_flags, demand.spelling, &ExtraFlag::spelling) > 0 ||
         std::ranges::any_of(code.checkouts, is_declared) ||
         (code.entry != nullptr && code.entry->flags.by_spelling.contains(demand.spelling)) ||
         std::ranges::any_of(specs_spelled(demand.spelling), is_of_added_feature))) {
      demand.having = demand.allowing = k_all_stacks;
    }
  }
}

/// A default release, MindSpeed's first, or else the newest.
const Stack& planned_among(StackSet possible) {
  return *std::ranges::max_element(all_stacks(), {}, [&](const Stack& stack) {
    return std::tuple(stack.is(possible), stack.is(k_default_releases), stack.is(k_mindspeed), stack.is(k_megatron),
                      stack.bit);
  });
}

/// Keeps the stacks that stand on the checkouts' releases, where any does.
StackSet narrowed_by_checkouts(StackSet stacks, const Code& code) {
  for (const Checkout* checkout : std::views::reverse(code.checkouts)) {
    StackSet standing = 0;
    for (const Stack& stack : checkout != nullptr ? all_stacks() : std::span<const Stack>()) {
      const UpstreamProject project = checkout->package.project;
      standing |= stack.project() < project || layer_of(stack, project).is(checkout->lineage.releases) ? stack.bit : 0;
    }
    for (const StackSet family : {k_megatron, k_mindspeed, k_llm}) {
      stacks &= (stacks & family & standing) != 0 ? standing | ~family : k_all_stacks;
    }
  }
  return stacks;
}

/// The stacks that the launch can be for, going by all but the release of a checkout.
Vendor stacks_shown_by(const Launch& launch, std::span<const Demand> demands, const Code& code,
                       const CheckOptions& options) {
  const auto is_at_hand = [&](UpstreamProject project) {
    return code.of(project) != nullptr && !code.is_only_vendored.at(static_cast<std::size_t>(project));
  };
  const StackSet shipping = entry_from(launch.entry).program.stacks;
  const StackSet imported = code.entry != nullptr && code.entry->stacks != k_megatron ? code.entry->stacks
                                                                                      : k_all_stacks;
  if (imported == k_llm || (shipping & k_llm) == shipping) {
    return {k_llm, "the entry script"};
  }
  if (is_at_hand(UpstreamProject::llm) && imported != k_ascend && (shipping & k_llm) != 0) {
    return {k_llm, "the checkout"};
  }
  if (code.of(UpstreamProject::llm) == nullptr && (shipping & k_llm) != 0 && imported == k_all_stacks &&
      contains(replace_all(to_lower(file_name_of(launch.entered_folder)), "_", "-"), "mindspeed-llm")) {
    return {k_llm, "the folder that the script enters"};
  }
  Vendor vendor = imported == k_ascend                     ? Vendor{k_ascend, "the entry script"}
                  : is_at_hand(UpstreamProject::mindspeed) ? Vendor{k_ascend, "the checkout"}
                  : options.device_stacks != k_all_stacks  ? Vendor{options.device_stacks, "the device"}
                                                           : weigh_vendor(launch, demands, code);
  // MindSpeed-LLM has a pretrain_gpt.py of its own, so one that was read and does not import it is another's.
  if (code.entry != nullptr && code.entry->stacks != k_all_stacks && !entry_from(launch.entry).may_add_flags) {
    vendor.stacks &= ~k_llm;
  }
  return (vendor.stacks & shipping) != 0 ? Vendor{vendor.stacks & shipping, vendor.reason}
                                         : Vendor{shipping, "the entry script"};
}

/// Chooses among the stacks by the flags. Where they fit a checkout's stack as well as any, it is that one.
StackSet infer_releases(const Vendor& shown, std::span<const Demand> demands, const Code& code) {
  StackSet possible = best_fitting(narrowed_by_checkouts(shown.stacks, code), demands);
  // MindSpeed-LLM can take on a feature of the MindSpeed under it, but not the other way round.
  const auto is_llms_alone = [](const Demand& demand) { return demand.having != 0 && (demand.having & ~k_llm) == 0; };
  if ((possible & k_llm) != 0 && std::ranges::any_of(demands, is_llms_alone)) {
    possible &= ~k_mindspeed;
  }
  for (const Checkout* checkout : std::views::reverse(code.checkouts)) {
    const StackSet family = checkout != nullptr ? releases_of(*checkout->lineage.nearest) : 0;
    if ((possible & family) != 0) {
      return possible & family;
    }
  }
  return possible;
}

std::string reason_for(StackSet possible, const Vendor& shown) {
  const bool is_one_stack = (possible & ~releases_of(planned_among(possible))) == 0;
  if (!is_one_stack) {
    return fmt::format("{}, which fit other stacks too",
                       shown.reason == "the script's habits" ? shown.reason : "the flags");
  }
  const bool is_told = (shown.stacks & ~releases_of(planned_among(possible))) == 0;
  return std::string(is_told ? shown.reason : "the flags");
}

/// A tokenizer's folder says nothing of the model, since a job may only borrow it.
std::shared_ptr<const shape::ModelConfig> model_beside_weights(const Job& job) {
  for (const Flag folder : {flag::load, flag::pretrained_checkpoint, flag::hf_cfg_dir}) {
    const Value& path = job.arguments.values[folder.index];
    if (auto model = path.type() == Value::Type::text ? shape::find_model_config(*job.files, std::string(path.text()))
                                                      : nullptr) {
      return model;
    }
  }
  return nullptr;
}

}  // namespace

StackChoice choose_stack(const Launch& launch, const CheckOptions& options) {
  const Code& code = options.library->code_for(clues_in(launch, options.sources), *options.files);
  const std::string& label = !options.stack.empty()  ? options.stack
                             : !launch.stack.empty() ? launch.stack
                                                     : options.default_stack;
  StackChoice choice{.is_stated = !label.empty(), .code = &code};
  const std::vector<Demand> plain_demands = demands_of(launch);
  std::vector<Demand> demands = plain_demands;
  excuse_added_flags(demands, launch, code, options);
  if (contains(label, "@")) {
    choice.basis = Basis::version;
    choice.possible = stack_named(label).bit;
  } else if (choice.is_stated) {
    const Stack& usual = stack_named(label);
    const StackSet fitting = best_fitting(narrowed_by_checkouts(releases_of(usual), code), demands, &Demand::having);
    choice.basis = Basis::name;
    choice.possible = usual.is(fitting) ? usual.bit : fitting;
    choice.reason = usual.is(fitting) ? "" : "the flags";
  } else {
    const Vendor shown = stacks_shown_by(launch, demands, code, options);
    choice.possible = infer_releases(shown, demands, code);
    choice.reason = reason_for(choice.possible, shown);
  }
  const Checkout* own = code.of(planned_among(choice.possible).project());
  if (choice.basis != Basis::version && own != nullptr) {
    choice.basis = Basis::checkout;
    choice.possible = own->lineage.is_whole ? own->lineage.releases : best_fitting(own->lineage.releases, demands);
    choice.reason = "the checkout";
  }
  choice.planned = &planned_among(choice.possible);
  choice.fitting = best_fitting(releases_of(*choice.planned), plain_demands);
  return choice;
}

std::unique_ptr<Job> job_on(const Stack& stack, const StackChoice& choice, const Launch& launch,
                            const CheckOptions& options) {
  const Fork fork = fork_for(stack, launch, *choice.code, options, choice.basis != Basis::version);
  const auto setup = options.setups->get(stack, features_added_to(launch, options), fork);
  auto job = std::make_unique<Job>(Job{&launch, setup, parse_arguments(launch.argv, setup->flags()),
                                       entry_from(launch.entry, stack.bit), options.is_partial, options.checks_paths,
                                       options.files});
  std::vector<Value>& values = job->arguments.values;
  const auto world_size = launch.cluster.is_doubtful ? std::nullopt : launch.cluster.world_size;
  values[flag::world_size.index] = world_size ? Value(*world_size) : Value::unknown("--world-size N");
  if (options.tokenizer_size) {
    values[flag::tokenizer_size.index] = *options.tokenizer_size;
  }
  job->model = options.model == nullptr && options.checks_paths ? model_beside_weights(*job) : options.model;
  unknown_flags::judge(*job, choice);
  // Code that differs so much may need other flags, or have other defaults.
  if (!choice.is_stated && !job->arguments.unseen &&
      (job->is_own_trainer() || (job->has_unread_code && job->has_many_foreign_flags()))) {
    job->arguments.unseen = job->is_own_trainer() ? fmt::format("the defaults of {}", job->entry.name)
                                                  : "the defaults of the fork";
  }
  return job;
}

}  // namespace trainplan
