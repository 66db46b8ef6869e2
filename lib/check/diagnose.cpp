#include "check/diagnose.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_most_related = 4;

void add_once(std::vector<Flag>& flags, Flag flag) {
  if (std::ranges::count(flags, flag) == 0) {
    flags.push_back(flag);
  }
}

/// The flags that the rule named, then those it read, latest first, then those from which these were worked out.
std::vector<Flag> flags_behind(const Resolution& state, const Finding& finding) {
  std::vector<Flag> flags;
  if (finding.flag) {
    flags.push_back(*finding.flag);
  }
  for (const Flag flag : finding.named) {
    add_once(flags, flag);
  }
  std::for_each(finding.reads.rbegin(), finding.reads.rend(), [&](Flag flag) { add_once(flags, flag); });
  for (std::size_t index = 0; index < flags.size(); ++index) {
    for (const Rewritten& rewrite : state.rewrites) {
      if (rewrite.flag == flags[index]) {
        std::ranges::for_each(rewrite.sources, [&](Flag source) { add_once(flags, source); });
      }
    }
  }
  return flags;
}

Label label_for(const Job& job, Flag flag) {
  if (flag == flag::world_size) {
    const Cluster& cluster = job.launch->cluster;
    return {cluster.where, cluster.world_size ? counted(*cluster.world_size, "device") + " in all" : ""};
  }
  const Occurrence* given = job.arguments.find(flag);
  if (given == nullptr) {
    return {};
  }
  const Word& word = given->value_word();
  if (word.variable.empty() || !word.where || !word.defined) {
    return {word.origin(), {}};
  }
  const bool is_same_file = word.where.file == word.defined.file;
  return {word.defined,
          fmt::format("becomes {} {}{}", given->spec->spelling,
                      is_same_file ? "on line " : "at " + word.where.file->path + ":", word.where.line())};
}

/// A value that the user gave and the stack changed would otherwise make the finding look wrong.
void note_rewrites(const Resolution& state, const Finding& finding, Diagnostic& diagnostic) {
  for (const Rewritten& rewrite : state.rewrites) {
    const bool is_reworded = rewrite.before.type() != rewrite.after.type() || rewrite.step->info.why.empty();
    const bool was_seen = rewrite.step->moment <= finding.step->moment &&
                          rewrite.after == state.values[rewrite.flag.index];
    if (!is_reworded && was_seen && state.is_given(rewrite.flag) &&
        std::ranges::count(finding.absent_flags, rewrite.flag) > 0) {
      diagnostic.notes.push_back(fmt::format("{} is given, but becomes {} because {}",
                                             state.job->setup->flags().spelling_of(rewrite.flag),
                                             rewrite.after.to_string(), rewrite.step->info.why));
    }
  }
}

Diagnostic diagnose(const Resolution& state, const Finding& finding) {
  const Job& job = *state.job;
  Diagnostic diagnostic(finding.step->info, {}, finding.message);
  diagnostic.notes = finding.notes;
  diagnostic.help = finding.advice;

  const auto variable = std::ranges::find(job.launch->env, finding.variable, &Variable::name);
  if (variable != job.launch->env.end()) {
    diagnostic.primary = {variable->value.origin(), finding.label_text};
  }
  std::ptrdiff_t named_count = 0;
  for (const Flag flag : flags_behind(state, finding)) {
    const bool is_named = flag == finding.flag || std::ranges::count(finding.named, flag) > 0;
    const FlagSpec* spec = job.setup->flags().spec_of(flag);
    if (spec != nullptr && (is_named || state.is_given(flag)) && diagnostic.flags.size() < Diagnostic::k_most_flags) {
      diagnostic.flags.emplace_back(spec->spelling);
      named_count += is_named ? 1 : 0;
    }
    Label label = label_for(job, flag);
    if (flag == finding.flag && !finding.label_text.empty()) {
      label.text = finding.label_text;
    }
    if (!diagnostic.primary.where) {
      diagnostic.primary = std::move(label);
    } else if (label.where && label.where != diagnostic.primary.where && diagnostic.related.size() < k_most_related) {
      diagnostic.related.push_back(std::move(label));
    }
  }
  if (!diagnostic.primary.where) {
    diagnostic.primary = {job.launch->where, {}};
  }
  // The order of reads within one expression is the compiler's choice, and differs between x86-64 and aarch64.
  std::sort(diagnostic.flags.begin() + named_count, diagnostic.flags.end());
  std::ranges::stable_sort(diagnostic.related, {}, [](const Label& label) {
    return std::pair(std::string_view(label.where.file->path), label.where.offset);
  });
  diagnostic.related.insert(diagnostic.related.end(), finding.other_places.begin(), finding.other_places.end());
  note_rewrites(state, finding, diagnostic);
  return diagnostic;
}

}  // namespace

std::vector<Diagnostic> diagnose_all(const Resolution& state) {
  std::vector<Diagnostic> diagnostics = state.job->arguments.diagnostics;
  for (const Finding& finding : state.findings) {
    diagnostics.push_back(diagnose(state, finding));
  }
  return diagnostics;
}

}  // namespace trainplan
