#include "check/stack_choice.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/other_code.hpp"
#include "check/other_releases.hpp"
#include "check/unknown_flags.hpp"
#include "flags/convert.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

std::shared_ptr<const Setup> setup_for(const Stack& stack, const Launch& launch, const CheckOptions& options) {
  std::vector<std::string> features = launch.added_features;
  features.insert(features.end(), options.added_features.begin(), options.added_features.end());
  return options.setups->get(stack, features, options.extra_flags);
}

/// The stacks on which a word means something: those that have the flag, and among them those that allow its value.
StackSet stacks_accepting(std::span<const Word> words, std::size_t index) {
  const Word& word = words[index];
  const std::string_view spelling = spelling_in(word);
  const auto specs = specs_spelled(spelling);
  const bool is_attached = word.text.size() > spelling.size();
  const Word& holder = is_attached || index + 1 == words.size() ? word : words[index + 1];
  const std::string_view value = std::string_view(holder.text).substr(is_attached ? spelling.size() + 1 : 0);
  StackSet having = 0;
  StackSet allowing = 0;
  for (const FlagSpec* spec : specs) {
    having |= spec->stacks;
    if (specs.size() > 1 && convert_word(*spec, value).fault == Conversion::Fault::none) {
      allowing |= spec->stacks;
    }
  }
  return allowing != 0 ? allowing : having;
}

/// Whether a fork has given the stack a flag that it lacks by itself.
bool is_added(const FlagSet& flags, std::string_view spelling) {
  const auto is_own = [&](const FlagSpec* spec) { return (spec->stacks & flags.stack().bit) != 0; };
  return flags.find(spelling) != nullptr && std::ranges::none_of(specs_spelled(spelling), is_own);
}

/// The stacks that have a flag in some other release. One that is new in Megatron-LM is in no MindSpeed yet.
StackSet stacks_with_release_accepting(std::string_view spelling) {
  StackSet stacks = 0;
  for (const Stack& stack : all_stacks()) {
    const OtherRelease* release = other_release_with(spelling, stack);
    if (release != nullptr && (stack.is(release->project) || release->age == OtherRelease::Age::earlier)) {
      stacks |= stack.bit;
    }
  }
  return stacks;
}

/// In a launch that is plainly for another release, a flag speaks for the projects that have it in any release.
void add_other_releases(std::span<const Word> words, std::vector<StackSet>& demands) {
  const auto is_of_other_release_only = [](const Word& word) {
    return word.text.starts_with("--") && specs_spelled(spelling_in(word)).empty() &&
           stacks_with_release_accepting(spelling_in(word)) != 0;
  };
  StackSet fitting = k_all_stacks;
  for (const StackSet demand : demands) {
    fitting &= demand != 0 ? demand : k_all_stacks;
  }
  if (fitting == 0 || std::ranges::any_of(words, is_of_other_release_only)) {
    for (std::size_t index = 0; index < words.size(); ++index) {
      if (words[index].text.starts_with("--") && demands[index] != k_all_stacks) {
        demands[index] |= stacks_with_release_accepting(spelling_in(words[index]));
      }
    }
  }
}

/// Of the candidates, those that lack the fewest of the launch's flags.
StackSet best_fitting(StackSet candidates, const Launch& launch, const CheckOptions& options) {
  std::vector<StackSet> demands;
  demands.reserve(launch.argv.size());
  for (std::size_t index = 0; index < launch.argv.size(); ++index) {
    demands.push_back(launch.argv[index].text.starts_with("--") ? stacks_accepting(launch.argv, index) : 0);
  }
  if (!entry_from(launch.entry).may_add_flags) {
    add_other_releases(launch.argv, demands);
  }
  const bool has_additions = !launch.added_features.empty() || !options.added_features.empty() ||
                             !options.extra_flags.empty();
  StackSet best = 0;
  std::size_t fewest = demands.size();
  for (const Stack& stack : all_stacks()) {
    if ((candidates & stack.bit) == 0) {
      continue;
    }
    const auto extended = has_additions ? setup_for(stack, launch, options) : nullptr;
    std::size_t misses = 0;
    for (std::size_t index = 0; index < demands.size(); ++index) {
      if (demands[index] != 0 && (demands[index] & stack.bit) == 0) {
        misses += extended != nullptr && is_added(extended->flags(), spelling_in(launch.argv[index])) ? 0 : 1;
      }
    }
    best = misses < fewest ? stack.bit : misses == fewest ? best | stack.bit : best;
    fewest = std::min(fewest, misses);
  }
  return best;
}

std::unique_ptr<Job> job_on(const Stack& stack, const Launch& launch, const CheckOptions& options,
                            bool is_stack_stated) {
  const auto setup = setup_for(stack, launch, options);
  auto job = std::make_unique<Job>(Job{&launch, setup, parse_arguments(launch.argv, setup->flags()),
                                       entry_from(launch.entry, stack.bit), options.is_partial, options.checks_paths,
                                       options.files});
  std::vector<Value>& values = job->arguments.values;
  const auto world_size = launch.cluster.is_doubtful ? std::nullopt : launch.cluster.world_size;
  values[flag::world_size.index] = world_size ? Value(*world_size) : Value::unknown("--world-size N");
  if (options.tokenizer_size) {
    values[flag::tokenizer_size.index] = *options.tokenizer_size;
  }
  unknown_flags::explain(*job, is_stack_stated);
  return job;
}

StackChoice infer_stack(const Launch& launch, const CheckOptions& options) {
  StackChoice choice;
  const Entry entry = entry_from(launch.entry);
  StackSet candidates = entry.program.stacks & k_default_releases;
  if (options.runs_on_gpus && (best_fitting(candidates, launch, options) & k_megatron) != 0) {
    choice.jobs.push_back(job_on(stack_named("megatron"), launch, options, true));
    choice.reason = "the device";
    return choice;
  }
  if (!launch.repository_stack.empty()) {
    const Stack& home = stack_named(launch.repository_stack);
    // An entry of Megatron-LM's examples has flags of its own, and some are spelt like MindSpeed-LLM's.
    candidates &= home.is(k_megatron) && entry.may_add_flags ? ~k_llm : k_all_stacks;
    // MindSpeed's users copy their scripts into Megatron-LM's checkout, so there the flags decide. They do
    // for an entry of the user's own in MindSpeed's checkout too, since it may import MindSpeed-LLM.
    const bool is_decisive = home.is(k_llm) || (home.is(k_mindspeed) && !entry.may_add_flags) ||
                             (best_fitting(candidates, launch, options) & home.bit) != 0;
    if (is_decisive && (candidates & home.bit) != 0) {
      choice.jobs.push_back(job_on(home, launch, options, true));
      choice.reason = "the repository around the file";
      return choice;
    }
  }
  const bool is_told_by_entry = std::has_single_bit(candidates);
  candidates = best_fitting(candidates, launch, options);
  for (const Stack& stack : all_stacks()) {
    if ((candidates & stack.bit) != 0) {
      const auto place = stack.is(k_mindspeed) ? choice.jobs.begin() : choice.jobs.end();
      choice.jobs.insert(place, job_on(stack, launch, options, is_told_by_entry));
    }
  }
  // Where every stack lacks a flag, a tie must not make the error look like a quirk of one of them.
  if (std::ranges::count(choice.jobs.front()->arguments.diagnostics, &launch_rules::k_flags_fit_no_stack,
                         &Diagnostic::rule) > 0) {
    const auto llm = std::ranges::find_if(choice.jobs,
                                          [](const auto& job) { return job->setup->flags().stack().is(k_llm); });
    std::swap(choice.jobs.front(), llm == choice.jobs.end() ? choice.jobs.front() : *llm);
    choice.jobs.resize(1);
    choice.reason = "the flags, as the closest";
    return choice;
  }
  choice.reason = is_told_by_entry          ? "the entry script"
                  : choice.jobs.size() == 1 ? "the flags"
                                            : "the flags, which fit other stacks too";
  return choice;
}

}  // namespace

StackChoice choose_stack(const Launch& launch, const CheckOptions& options) {
  for (const std::string* stated : {&options.stack, &launch.stack, &options.default_stack}) {
    if (!stated->empty()) {
      StackChoice choice;
      choice.jobs.push_back(job_on(stack_named(*stated), launch, options, true));
      return choice;
    }
  }
  StackChoice choice = infer_stack(launch, options);
  for (const auto& job : choice.jobs) {
    if (other_code::is_own_trainer(*job) && !job->arguments.unseen) {
      job->arguments.unseen = fmt::format("the defaults of {}", job->entry.name);
    }
  }
  return choice;
}

}  // namespace trainplan
