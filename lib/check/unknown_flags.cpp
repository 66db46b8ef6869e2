#include "check/unknown_flags.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "flags/parse_rules.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan::unknown_flags {
namespace {

/// Fewer errors are shown one by one, since each may be a mistake of its own.
constexpr std::size_t k_errors_worth_merging = 3;

/// How much of the job's parser is known.
struct Knowledge {
  bool is_whole = true;
  /// The code was read, and takes flags that no reading can list.
  bool is_open = false;
  /// A checkout shows that the job runs code of another age than any release.
  bool is_out_of_range = false;
};

Knowledge knowledge_of(const Job& job, const StackChoice& choice) {
  const Stack& stack = job.setup->flags().stack();
  const EntryScript* entry = choice.code->entry;
  Knowledge known{.is_whole = choice.basis != StackChoice::Basis::signs &&
                              (entry != nullptr ? entry->flags.is_complete : !job.entry.may_add_flags),
                  .is_open = entry != nullptr && entry->flags.is_open};
  for (const Checkout* checkout : choice.code->giving_flags_to(stack)) {
    // An Ascend checkout of another age stands on a MindSpeed or a Megatron-LM of that age too.
    known.is_out_of_range |= checkout->lineage.is_out_of_range() && choice.basis != StackChoice::Basis::version &&
                             !(stack.is(k_megatron) && checkout->lineage.is_whole);
    known.is_open |= checkout->flags.is_open;
    known.is_whole &= checkout->flags.is_complete;
  }
  known.is_whole &= !known.is_open && !known.is_out_of_range;
  return known;
}

bool is_about_unknown_flag(const Diagnostic& finding) {
  return finding.rule == &parse_rules::k_unknown_flag || finding.rule == &launch_rules::k_flags_fit_no_stack ||
         finding.rule == &launch_rules::k_flag_unknown_to_stock;
}

bool is_about_value(const Diagnostic& finding) {
  return finding.rule == &parse_rules::k_invalid_choice || finding.rule == &parse_rules::k_invalid_value;
}

/// Each Ascend stack has features that the other lacks, and a launch with flags of both runs on neither.
bool mixes_ascend_stacks(const Job& job) {
  const Stack& stack = job.setup->flags().stack();
  // A checkout that the script enters may be a fork with both.
  return stack.is(k_ascend) && !job.entry.may_add_flags && job.launch->entered_folder.empty() &&
         std::ranges::all_of(job.arguments.diagnostics, [&](const Diagnostic& finding) {
           const auto is_of_other_stack = [&](StackSet having) {
             return (having & k_ascend) != 0 && (having & releases_of(stack)) == 0;
           };
           return finding.rule != &parse_rules::k_unknown_flag || is_near_miss(finding) ||
                  is_of_other_stack(stacks_spelling(finding.flags.front()));
         });
}

void offer_feature(Diagnostic& finding, const Job& job) {
  const auto elsewhere = specs_spelled(finding.flags.front());
  const auto feature = elsewhere.empty() || (elsewhere.front()->stacks & k_megatron) != 0
                         ? std::nullopt
                         : feature_owning(*elsewhere.front());
  if (feature && !job.setup->has_feature(*feature) && finding.help.empty()) {
    finding.help = fmt::format("if your fork adds this feature, pass --with-feature {}", name_of(*feature));
  }
}

void blame_checkout(Diagnostic& finding, const Job& job, const StackChoice& choice) {
  const Stack& stack = job.setup->flags().stack();
  const Checkout* own = choice.code->of(stack.project());
  const bool is_removed = stack.is(stacks_spelling(finding.flags.front()));
  if (is_removed || (own != nullptr && own->lineage.is_whole && own->lineage.kind != Lineage::Kind::stock)) {
    finding.message = fmt::format("the checkout has no flag {}", abridged(finding.flags.front()));
  }
}

void doubt(Diagnostic& finding, const Job& job, const StackChoice& choice, const Knowledge& known) {
  // It is taken for the code's own, and not for a slip.
  if (is_near_miss(finding)) {
    finding.meant.clear();
  }
  finding.severity = known.is_open ? Severity::note : Severity::warning;
  if (job.entry.may_add_flags) {
    finding.rule = &launch_rules::k_flag_unknown_to_stock;
  }
  const bool lacks_entry = job.entry.may_add_flags && choice.code->entry == nullptr;
  finding.notes.push_back(known.is_open ? "the job's code works out the names of some flags, so it may well take more"
                          : lacks_entry
                            ? fmt::format("the job stops here unless {} or a fork adds more", job.entry.name)
                            : "the job stops here unless it runs a fork or another release");
  finding.help = known.is_open ? "" : "pass --source DIR for each checkout that the job runs, to have its flags read";
}

/// Code that works out the names of flags makes families of them, such as `--sglang-dp-size` beside
/// `--sglang-pp-size`. A near miss of a stock flag is still a slip.
bool is_made_up_by_code(const Diagnostic& near_miss, const Knowledge& known) {
  return known.is_open && !near_miss.meant.empty() && stacks_spelling(near_miss.meant) == 0;
}

/// A script's reader reports a variable that is never set. It could not know that a fork's flag was to take its value.
void excuse_lost_values(Job& job) {
  if (std::ranges::count(job.launch->diagnostics, &shell::k_variable_never_set, &Diagnostic::rule) > 0) {
    std::erase_if(job.arguments.diagnostics, [&](const Diagnostic& finding) {
      return finding.rule == &parse_rules::k_missing_value && stacks_spelling(finding.flags.front()) == 0;
    });
  }
}

/// One note for each set of releases that has some of the flags, then one for the rest.
std::vector<std::string> notes_by_release(std::span<const std::string> spellings) {
  constexpr std::size_t k_most_sets = 4;
  std::map<StackSet, std::vector<std::string>, std::greater<>> groups;
  for (const std::string& spelling : spellings) {
    const StackSet having = stacks_spelling(spelling);
    groups[groups.size() < k_most_sets || groups.contains(having) ? having : 0].push_back(abridged(spelling));
  }
  std::vector<std::string> notes;
  for (const auto& [having, members] : groups) {
    const std::string list = abridged(join_prose(members, "and"), 600);
    notes.push_back(having != 0 ? fmt::format("{} {} of {}", list, members.size() == 1 ? "is a flag" : "are flags",
                                              names_of(having, &Stack::title))
                                : fmt::format("{} {}", groups.size() > 1 ? "it also lacks" : "it lacks", list));
  }
  return notes;
}

/// Leaves the first of the findings that pass the test, speaking for them all.
template <typename Test>
void merge_flags(std::vector<Diagnostic>& findings, std::size_t fewest, const Test& is_member) {
  std::vector<std::string> spellings;
  for (const Diagnostic& finding : findings) {
    if (is_member(finding) && std::ranges::count(spellings, finding.flags.front()) == 0) {
      spellings.push_back(finding.flags.front());
    }
  }
  if (spellings.size() < fewest) {
    return;
  }
  const auto first = std::ranges::find_if(findings, is_member);
  findings.erase(std::remove_if(first + 1, findings.end(), is_member), findings.end());
  first->message = fmt::format("{} lacks {} of these flags",
                               first->message.substr(0, first->message.find(" has no flag")), spellings.size());
  std::vector<std::string> notes = notes_by_release(spellings);
  if (first->severity != Severity::error) {
    notes.push_back(first->notes.back());
  } else if (!first->help.starts_with("if your fork")) {
    first->help = "if the job runs other code, name it with --source DIR, or declare its flags in .trainplan.yaml";
  }
  first->notes = std::move(notes);
  first->meant.clear();
  spellings.resize(std::min(spellings.size(), Diagnostic::k_most_flags));
  first->flags = std::move(spellings);
}

}  // namespace

bool is_near_miss(const Diagnostic& unknown_flag) {
  const std::string& meant = unknown_flag.meant;
  if (meant.empty() || !specs_spelled(unknown_flag.flags.front()).empty()) {
    return find_pasted_character(unknown_flag.flags.front()).has_value();
  }
  const std::string typed = replace_all(to_lower(unknown_flag.flags.front()), "_", "-");
  const auto [typed_rest, meant_rest] = std::ranges::mismatch(typed, meant);
  const auto [typed_end, meant_end] = std::mismatch(typed.rbegin(), std::reverse_iterator(typed_rest), meant.rbegin(),
                                                    std::reverse_iterator(meant_rest));
  // Those who mistype a name still get its first letter right: --patch-size is no --batch-size.
  const bool has_other_initial = typed_rest - typed.begin() == 2 && typed.size() == meant.size();
  // Nor do they drop a whole word: --moe-loss-coeff is no --moe-z-loss-coeff.
  const bool lacks_word = meant.size() == typed.size() + 2 &&
                          std::ranges::count(meant, '-') > std::ranges::count(typed, '-');
  return !has_other_initial && !lacks_word &&
         std::max(typed_end.base() - typed_rest, meant_end.base() - meant_rest) <= 2;
}

void judge(Job& job, const StackChoice& choice) {
  for (const Occurrence& given : job.arguments.occurrences) {
    if (job.setup->flags().is_forks(*given.spec)) {
      job.foreign_flags.emplace_back(given.spec->spelling);
    }
  }
  const Knowledge known = knowledge_of(job, choice);
  const bool fits_no_stack = !choice.is_stated && !known.is_out_of_range && !known.is_open && mixes_ascend_stacks(job);
  const auto is_far_from_known = [](const Diagnostic& finding) {
    return finding.rule == &parse_rules::k_unknown_flag && !is_near_miss(finding);
  };
  const bool has_own_parser = !known.is_whole && job.entry.may_add_flags &&
                              std::ranges::count_if(job.arguments.diagnostics, is_far_from_known) >
                                Job::k_flags_of_patch;
  for (Diagnostic& finding : job.arguments.diagnostics) {
    if (finding.rule != &parse_rules::k_unknown_flag) {
      continue;
    }
    blame_checkout(finding, job, choice);
    // Unlike the stacks' parser, a trainer's own may take abbreviations.
    const bool may_abbreviate = has_own_parser && finding.meant.starts_with(finding.flags.front());
    if (is_near_miss(finding) ? is_made_up_by_code(finding, known) || may_abbreviate
                              : !known.is_whole && !fits_no_stack) {
      job.foreign_flags.push_back(finding.flags.front());
      job.has_unread_code = true;
      doubt(finding, job, choice, known);
      continue;
    }
    if (!known.is_whole && !is_near_miss(finding)) {
      finding.rule = &launch_rules::k_flags_fit_no_stack;
      finding.message = fmt::format("these flags fit no stack: {}", finding.message);
    }
    offer_feature(finding, job);
  }
  excuse_lost_values(job);
  job.has_unread_code |= known.is_out_of_range || (!known.is_whole && !choice.is_stated && job.is_own_trainer());
  for (Diagnostic& finding : job.arguments.diagnostics) {
    if (job.has_unread_code && is_about_value(finding)) {
      finding.severity = Severity::warning;
      finding.notes.emplace_back("the job runs code that was not read, which may take it");
    }
  }
}

void merge(std::vector<Diagnostic>& findings, const Job& job) {
  const auto is_foreign = [](const Diagnostic& finding, bool is_error) {
    return is_about_unknown_flag(finding) && (finding.severity == Severity::error) == is_error &&
           !is_near_miss(finding);
  };
  merge_flags(findings, k_errors_worth_merging, [&](const Diagnostic& finding) { return is_foreign(finding, true); });
  merge_flags(findings, 2, [&](const Diagnostic& finding) { return is_foreign(finding, false); });
  // A fork that adds flags adds choices too.
  const auto is_doubted_value = [&](const Diagnostic& finding) {
    return job.has_unread_code && is_about_value(finding);
  };
  const auto first = std::ranges::find_if(findings, [&](const Diagnostic& finding) {
    return is_about_unknown_flag(finding) && finding.severity != Severity::error;
  });
  if (first != findings.end()) {
    for (const Diagnostic& finding : findings) {
      if (is_doubted_value(finding)) {
        first->notes.push_back("on the stock release, " + finding.message);
      }
    }
    std::erase_if(findings, is_doubted_value);
  }
}

}  // namespace trainplan::unknown_flags
