#include "input/shell/launch/retyping.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "input/shell/launch/option_mistakes.hpp"
#include "input/shell/launch/rules.hpp"
#include "input/text_rules.hpp"

namespace trainplan::shell {
namespace {

/// A flag with its values run together, and without what bash would have taken out of them.
struct Gist {
  std::string flag;
  std::string values;

  bool operator==(const Gist&) const = default;
};

std::vector<Gist> gist_of(const Launch& launch) {
  std::string line;
  for (const Word& word : launch.argv) {
    line.append(" ").append(word.is_known() ? word.text : "?");
  }
  if (auto pasted = find_pasted_character(line)) {
    line = std::move(pasted->retyped);
  }
  std::erase_if(line, [](char c) { return c == '"' || c == '\'' || c == ';'; });
  std::vector<Gist> gist(1);
  for (std::string_view word : split_words(line)) {
    if (word.starts_with("--")) {
      word.remove_prefix(gist.emplace_back(std::string(spelling_in(word))).flag.size());
    }
    gist.back().values += word;
  }
  return gist;
}

std::string loss_in(const Launch& written, const Launch& retyped) {
  if (written.entry->is_known() && retyped.entry->is_known() && written.entry->text != retyped.entry->text) {
    return "the entry script is not the one meant";
  }
  const auto stops_launcher = [](const Diagnostic& finding) {
    return finding.rule == &k_launcher_option_invalid && finding.severity == Severity::error;
  };
  if (std::ranges::any_of(written.diagnostics, stops_launcher) &&
      std::ranges::none_of(retyped.diagnostics, stops_launcher)) {
    return "the launcher stops at its options";
  }
  const auto size = written.cluster.world_size;
  if (const auto meant = retyped.cluster.world_size; size && meant && *size != *meant) {
    return fmt::format("the job starts on {} instead of {}", counted(*size, "device"), *meant);
  }
  // Where retyping makes or settles an unknown, only a run would tell whether the two differ.
  const auto unknowns = [](const Launch& launch) {
    return std::ssize(launch.argv) - std::ranges::count_if(launch.argv, &Word::is_known);
  };
  const bool fails = std::ranges::count(written.diagnostics, Severity::error, &Diagnostic::severity) > 0;
  if (unknowns(retyped) > unknowns(written) || (unknowns(retyped) < unknowns(written) && !fails)) {
    return {};
  }
  const std::vector<Gist> got = gist_of(written);
  const std::vector<Gist> meant = gist_of(retyped);
  const auto [got_rest, meant_rest] = std::ranges::mismatch(got, meant);
  const bool is_lost = meant_rest != meant.end() && std::ranges::count(got, *meant_rest) == 0;
  if (is_lost && !meant_rest->flag.empty()) {
    return fmt::format("the job does not get {} as meant", abridged(meant_rest->flag));
  }
  return got != meant || written.argv.size() > retyped.argv.size() ? "the job gets words that were not meant" : "";
}

}  // namespace

std::string loss_by_pasting(std::span<const Launch> written, std::span<const Launch> retyped) {
  if (retyped.empty() || retyped.front().is_unreadable) {
    return {};
  }
  const auto is_certain = [](const Launch& launch) { return !launch.condition; };
  if (written.empty() || written.front().is_unreadable ||
      std::ranges::count_if(retyped, is_certain) > std::ssize(written)) {
    return "the job does not start";
  }
  for (std::size_t i = 0; written.size() == retyped.size() && i < written.size(); ++i) {
    if (std::string loss = is_certain(retyped[i]) ? loss_in(written[i], retyped[i]) : ""; !loss.empty()) {
      return loss;
    }
  }
  return {};
}

void blame_pasted_syntax(std::vector<PastedSyntax> pasted, const std::string& loss, Launch& launch) {
  constexpr std::size_t k_most_related = 7;
  const auto doubtful = std::ranges::stable_partition(pasted, &PastedSyntax::is_plainly_wrong);
  pasted.erase(loss.empty() ? doubtful.begin() : pasted.end(), pasted.end());
  const auto is_on_same_line = [](const PastedSyntax& a, const PastedSyntax& b) {
    return a.where.file == b.where.file && a.where.line() == b.where.line();
  };
  pasted.erase(std::ranges::unique(pasted, is_on_same_line).begin(), pasted.end());
  if (pasted.empty()) {
    return;
  }
  const Location first = pasted.front().where;
  const std::string others = pasted.size() == 1 ? ""
                                                : fmt::format(", as are look-alikes on {}",
                                                              counted(std::ssize(pasted) - 1, "more line"));
  Diagnostic finding(k_pasted_shell_syntax, first,
                     fmt::format("{} is a letter to bash{}, so {}", pasted.front().lookalike.description(), others,
                                 loss.empty() ? "this does not run as it reads" : loss));
  finding.severity = loss.empty() ? Severity::warning : Severity::error;
  for (const PastedSyntax& other : std::span(pasted).subspan(1, std::min(pasted.size() - 1, k_most_related))) {
    finding.related.push_back({other.where, other.lookalike.description()});
  }
  if (!loss.empty()) {
    finding.notes.emplace_back("the script was checked as if it were retyped");
  }
  finding.help = "retype it in ASCII";
  // A variable's value may have been blamed for the same character.
  std::erase_if(launch.diagnostics, [&](const Diagnostic& other) {
    const Location where = other.primary.where;
    return other.rule == &text_rules::k_pasted_character && where.file == first.file && where.line() == first.line();
  });
  launch.diagnostics.push_back(std::move(finding));
}

}  // namespace trainplan::shell
