#include "check/unknown_flags.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/other_releases.hpp"
#include "flags/parse_rules.hpp"

namespace trainplan::unknown_flags {
namespace {

/// Says which release has the flag, if one is known to, in place of a guess at its spelling.
void name_release(Diagnostic& unknown_flag, const Stack& stack) {
  const std::string& spelling = unknown_flag.flags.front();
  const OtherRelease* release = other_release_with(spelling, stack);
  if (release == nullptr) {
    return;
  }
  // The list is not rewritten when a release is added, and the parser has already named such a one.
  const auto is_of_project = [&](const FlagSpec* spec) { return (spec->stacks & release->project) != 0; };
  if (std::ranges::none_of(specs_spelled(spelling), is_of_project)) {
    const std::string_view age = !stack.is(k_default_releases)              ? "another"
                                 : release->age == OtherRelease::Age::later ? "a later"
                                                                            : "an earlier";
    unknown_flag.notes.push_back(fmt::format("it is a flag of {}, {} release", release->title(), age));
  }
  if (!has_likely_remedy(unknown_flag)) {
    unknown_flag.help.clear();
  }
}

/// A fork can have dozens of flags of its own, and one note is enough for those that look like no misspelling.
void merge_fork_flags(std::vector<Diagnostic>& findings) {
  const auto is_fork_flag = [](const Diagnostic& finding) {
    return finding.rule == &launch_rules::k_flag_unknown_to_stock && !has_likely_remedy(finding);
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

}  // namespace

bool has_likely_remedy(const Diagnostic& unknown_flag) {
  const std::string& meant = unknown_flag.meant;
  if (meant.empty()) {
    return !unknown_flag.help.empty();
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

void explain(Job& job, bool is_stack_stated) {
  for (Diagnostic& finding : job.arguments.diagnostics) {
    if (finding.rule != &parse_rules::k_unknown_flag) {
      continue;
    }
    const auto elsewhere = specs_spelled(finding.flags.front());
    name_release(finding, job.setup->flags().stack());
    if (job.entry.may_add_flags) {
      finding.rule = &launch_rules::k_flag_unknown_to_stock;
      finding.severity = Severity::warning;
      finding.notes.push_back(fmt::format("the job stops here unless {} adds it", job.entry.name));
    } else if (!elsewhere.empty()) {
      if (!is_stack_stated) {
        finding.rule = &launch_rules::k_flags_fit_no_stack;
        finding.message = fmt::format("these flags fit no stack: {}", finding.message);
      }
      const auto feature = feature_owning(*elsewhere.front());
      if (feature && !job.setup->has_feature(*feature)) {
        finding.help = fmt::format("if your fork adds this feature, pass --with-feature {}", name_of(*feature));
      }
    }
  }
  merge_fork_flags(job.arguments.diagnostics);
}

}  // namespace trainplan::unknown_flags
