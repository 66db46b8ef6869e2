#include "features/check/stack_choice.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "features/check/other_code.hpp"
#include "features/check/other_releases.hpp"
#include "features/check/rules.hpp"
#include "flags/convert.hpp"
#include "flags/handles.hpp"
#include "flags/parse_rules.hpp"

namespace trainplan {
namespace {

const Setup& setup_for(const Stack& stack, const Launch& launch, const CheckOptions& options) {
  std::vector<std::string> features = launch.added_features;
  features.insert(features.end(), options.added_features.begin(), options.added_features.end());
  return Setup::of(stack, features, options.extra_flags);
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
    const FlagSet* extended = has_additions ? &setup_for(stack, launch, options).flags() : nullptr;
    std::size_t misses = 0;
    for (std::size_t index = 0; index < demands.size(); ++index) {
      if (demands[index] != 0 && (demands[index] & stack.bit) == 0) {
        misses += extended != nullptr && is_added(*extended, spelling_in(launch.argv[index])) ? 0 : 1;
      }
    }
    best = misses < fewest ? stack.bit : misses == fewest ? best | stack.bit : best;
    fewest = std::min(fewest, misses);
  }
  return best;
}

/// Rewords the parser's unknown-flag errors with what is known of the entry script and the other stacks.
void explain_unknown_flags(Job& job, bool is_stack_stated) {
  for (Diagnostic& finding : job.arguments.diagnostics) {
    if (finding.rule != &parse_rules::k_unknown_flag) {
      continue;
    }
    const auto elsewhere = specs_spelled(finding.flags.front());
    other_code::name_release(finding, job.setup->flags().stack());
    if (job.entry.may_add_flags) {
      finding.rule = &launch_rules::k_flag_unknown_to_stock;
      finding.severity = Severity::warning;
      finding.notes.push_back(fmt::format("the job stops here unless {} adds it", job.entry.name));
    } else if (!elsewhere.empty()) {
      if (!is_stack_stated) {
        finding.rule = &launch_rules::k_flags_fit_no_stack;
        finding.message = fmt::format("these flags fit no stack: {}", finding.message);
      }
      const std::string_view feature = feature_owning(*elsewhere.front());
      if (!feature.empty() && !job.setup->has_feature(feature)) {
        finding.help = fmt::format("if your fork adds this feature, pass --with-feature {}", feature);
      }
    }
  }
}

/// A fork can have dozens of flags of its own, and one note is enough for those that look like no misspelling.
void merge_fork_flags(std::vector<Diagnostic>& findings) {
  const auto is_fork_flag = [](const Diagnostic& finding) {
    return finding.rule == &launch_rules::k_flag_unknown_to_stock && !other_code::looks_misspelt(finding);
  };
  const auto first = std::ranges::find_if(findings, is_fork_flag);
  if (first == findings.end()) {
    return;
  }
  std::vector<std::string> others;
  for (auto other = first + 1; other != findings.end(); ++other) {
    if (is_fork_flag(*other)) {
      others.push_back(other->flags.front());
    }
  }
  if (!others.empty()) {
    first->notes.push_back("it also lacks " + abridged(join_prose(others, "and"), 400));
  }
  findings.erase(std::remove_if(first + 1, findings.end(), is_fork_flag), findings.end());
  first->severity = Severity::note;
  first->help = "declare your fork's flags in .trainplan.yaml";
}

std::unique_ptr<Job> job_on(const Stack& stack, const Launch& launch, const CheckOptions& options,
                            bool is_stack_stated) {
  const Setup& setup = setup_for(stack, launch, options);
  auto job = std::make_unique<Job>(Job{&launch, &setup, parse_arguments(launch.argv, setup.flags()),
                                       entry_from(launch.entry), options.is_partial, options.checks_paths});
  // On a stack that ships no script of this name, the script is the user's own.
  job->entry.may_add_flags = job->entry.may_add_flags || (job->entry.stacks & stack.bit) == 0;
  std::vector<Value>& values = job->arguments.values;
  const auto world_size = launch.cluster.is_doubtful ? std::nullopt : launch.cluster.world_size;
  values[flag::world_size.index] = world_size ? Value(*world_size) : Value::unknown("--world-size N");
  if (options.tokenizer_size) {
    values[flag::tokenizer_size.index] = *options.tokenizer_size;
  }
  explain_unknown_flags(*job, is_stack_stated);
  merge_fork_flags(job->arguments.diagnostics);
  return job;
}

StackChoice infer_stack(const Launch& launch, const CheckOptions& options) {
  StackChoice choice;
  const Entry entry = entry_from(launch.entry);
  StackSet candidates = entry.stacks & k_default_releases;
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
