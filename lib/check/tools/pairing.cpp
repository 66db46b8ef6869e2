#include "check/tools/pairing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "check/code/cited_code.hpp"
#include "check/fix_steps.hpp"
#include "check/fix_trial.hpp"
#include "check/tools/pair_rule.hpp"
#include "check/tools/tool_fix.hpp"

namespace trainplan {
namespace {

struct Verdict {
  const Writer* writer;
  std::vector<Mismatch> mismatches;
  std::vector<Unchecked> unchecked;
};

std::span<const PairRule> rules_for(const PathUse& use) {
  return use.kind == PathUse::Kind::weights ? weight_rules() : data_rules();
}

/// The writers of one path that may have run before the job. Those of its own script leave no room for others.
std::vector<const Writer*> writers_of(const PathUse& use, const Launch& launch, std::span<const Writer> writers) {
  std::vector<const Writer*> found;
  for (const Writer& writer : writers) {
    const bool is_data = writer.tool->code.tool == Tool::preprocessor;
    if (writer.key == use.key && is_data == (use.kind == PathUse::Kind::data) &&
        (writer.place != Writer::Place::same_script || writer.tool->call->sequence < launch.sequence)) {
      found.push_back(&writer);
    }
  }
  if (std::ranges::count(found, Writer::Place::same_script, &Writer::place) > 0) {
    std::erase_if(found, [](const Writer* writer) { return writer->place != Writer::Place::same_script; });
  }
  return found;
}

class Pairing {
public:
  Pairing(Checked& checked, const CheckOptions& options)
      : m_checked(checked), m_job(*checked.job), m_options(options) {}

  void compare(const PathUse& use, std::span<const Writer* const> writers) {
    std::vector<Verdict> verdicts;
    for (const Writer* writer : writers) {
      verdicts.push_back(judge(use, *writer->tool, m_checked.resolution));
      verdicts.back().writer = writer;
    }
    // Text and instructions may lie side by side under one prefix.
    const auto writes_other_files = [&](const Verdict& verdict) {
      return !verdict.mismatches.empty() && verdict.mismatches.front().rule == &data_rules().front().step;
    };
    if (!std::ranges::all_of(verdicts, writes_other_files)) {
      std::erase_if(verdicts, writes_other_files);
    }
    const Verdict& nearest = *std::ranges::min_element(verdicts, {}, [](const Verdict& verdict) {
      return std::tuple(!verdict.mismatches.empty(), verdict.writer->place, verdict.mismatches.size());
    });
    // A script that calls another has that one's runs too.
    const bool has_rivals = std::ranges::any_of(verdicts, [&](const Verdict& other) {
      return !std::ranges::equal(other.mismatches, nearest.mismatches, {}, &Mismatch::message, &Mismatch::message);
    });
    const CheckedTool& tool = *nearest.writer->tool;
    const bool is_guess = (tool.code.is_fork || tool.has_unread_code) && !use.key.starts_with('/');
    if ((has_rivals || is_guess) && nearest.writer->place == Writer::Place::elsewhere) {
      return;
    }
    for (const Unchecked& rule : nearest.unchecked) {
      if (!m_checked.ignores({.name = rule.name, .phase = rule.phase}) &&
          std::ranges::count(m_checked.unchecked, rule.name, &Unchecked::name) == 0) {
        m_checked.unchecked.push_back(rule);
      }
    }
    for (const Mismatch& mismatch : nearest.mismatches) {
      report(use, *nearest.writer, mismatch, has_rivals);
    }
  }

private:
  /// Nothing is known of what a tool writes that has an error.
  Verdict judge(const PathUse& use, const CheckedTool& tool, const Resolution& state) const {
    Verdict verdict{};
    Pair pair{Reader(state), ToolReader(tool), use, m_checked.releases};
    for (const PairRule& rule : tool.fails ? std::span<const PairRule>() : rules_for(use)) {
      const RuleInfo& info = rule.step.info;
      if (!rule.step.is_for(m_checked.stack()) || !m_checked.stack().has_checked(info.name)) {
        continue;
      }
      pair.rule = &rule.step;
      for (const Comparison comparison : rule.comparisons) {
        const std::size_t count = pair.found.size();
        try {
          comparison(pair);
        } catch (const Undecided& undecided) {
          pair.found.erase(pair.found.begin() + static_cast<std::ptrdiff_t>(count), pair.found.end());
          if (!undecided.needs.empty() && !undecided.is_from_bad_value) {
            verdict.unchecked.push_back({info.name, undecided.needs, info.phase});
          }
        }
      }
      // A flag that the job seems to lack may be among the words that cannot be seen.
      std::erase_if(pair.found, [&](const Mismatch& mismatch) {
        return (m_job.arguments.unseen || m_job.is_partial) && !state.is_given(mismatch.flag);
      });
      if (!pair.found.empty() && &rule == &rules_for(use).front()) {
        break;
      }
    }
    verdict.mismatches = std::move(pair.found);
    return verdict;
  }

  /// Why the job may not fail after all. Empty if it will.
  std::string_view doubt_about(const PathUse& use, const Writer& writer, const RuleInfo& rule, bool has_rivals) const {
    const CheckedTool& tool = *writer.tool;
    if (has_rivals) {
      return "other commands write this path too, and none of them fits the job either";
    }
    if (writer.place != Writer::Place::same_script &&
        (contains(use.key, "$") || (writer.place == Writer::Place::elsewhere && !use.key.starts_with('/')))) {
      return "the two paths are the same only if both scripts start in the same folder and environment";
    }
    if (tool.call->condition) {
      return "the path may hold something else, since the command that writes it does not always run";
    }
    const Code& code = m_options.library->code_for(clues_in(*m_job.launch, m_options.sources), *m_options.files);
    const CitedCode cited = cited_code_of(rule.name, m_checked.releases, code, *m_options.library, *m_options.files);
    const bool is_fork = tool.code.is_fork || tool.has_unread_code || m_job.has_unread_code || m_job.is_own_trainer() ||
                         cited == CitedCode::changed || cited == CitedCode::gone;
    return is_fork ? "the stock code would stop here, but this is a fork" : "";
  }

  Diagnostic describe(const PathUse& use, const CheckedTool& tool, const Mismatch& mismatch) const {
    const Occurrence* given = m_job.arguments.find(mismatch.flag);
    const Location path = use.word->origin() ? use.word->origin() : m_job.launch->where;
    const bool is_about_path = given == nullptr || mismatch.flag == use.flag || !given->value_word().origin();
    Diagnostic finding(mismatch.rule->info, is_about_path ? path : given->value_word().origin(), mismatch.message);
    finding.severity = mismatch.severity;
    (is_about_path ? finding.primary : finding.related.emplace_back(Label{path})).text = "the job reads this";
    if (mismatch.tool_flag != output_flag_of(tool) && tool.arguments.find(mismatch.tool_flag) != nullptr) {
      finding.related.push_back({tool.place_of(mismatch.tool_flag), {}});
    }
    finding.related.push_back({tool.place_of(output_flag_of(tool)), fmt::format("{} writes it", tool.name())});
    for (const std::string_view flag : {m_job.setup->flags().spelling_of(mismatch.flag), mismatch.tool_flag,
                                        m_job.setup->flags().spelling_of(use.flag)}) {
      if (std::ranges::count(finding.flags, flag) == 0) {
        finding.flags.emplace_back(flag);
      }
    }
    if (!mismatch.note.empty()) {
      finding.notes.push_back(mismatch.note);
    }
    finding.help = mismatch.advice;
    return finding;
  }

  void report(const PathUse& use, const Writer& writer, const Mismatch& mismatch, bool has_rivals) {
    const CheckedTool& tool = *writer.tool;
    Diagnostic finding = describe(use, tool, mismatch);
    const auto covers = [&](const Suppression& suppression) { return suppression.covers(finding); };
    // The datasets of a blend often share a mistake.
    const auto is_repeated = [&](const Diagnostic& other) {
      return other.message == finding.message && other.primary.where == finding.primary.where;
    };
    if (m_checked.hides(finding) || std::ranges::any_of(tool.call->suppressions, covers) ||
        std::ranges::any_of(m_checked.diagnostics, is_repeated)) {
      return;
    }
    if (finding.severity == Severity::error) {
      if (const std::string_view doubt = doubt_about(use, writer, *finding.rule, has_rivals); !doubt.empty()) {
        finding.severity = Severity::warning;
        finding.notes.emplace_back(doubt);
      }
    }
    m_checked.add(finding);
    offer_fixes(*std::ranges::find_if(m_checked.diagnostics, is_repeated), use, writer, mismatch);
  }

  static bool is_mended(const Mismatch& mismatch, const Verdict& after) {
    return std::ranges::none_of(after.mismatches, [&](const Mismatch& left) {
      return left.rule == mismatch.rule && left.tool_flag == mismatch.tool_flag;
    });
  }

  std::optional<Fix> fix_in_tool(const PathUse& use, const CheckedTool& tool, const Mismatch& mismatch) const {
    return ToolTrial(tool, m_options).run(*mismatch.change, [&](const CheckedTool& after) {
      return !after.fails && is_mended(mismatch, judge(use, after, m_checked.resolution));
    });
  }

  std::optional<Fix> fix_in_job(const PathUse& use, const CheckedTool& tool, const Mismatch& mismatch) {
    const std::span edits(&*mismatch.edit, 1);
    if (!m_checked.origin || m_job.setup->flags().spec_of(mismatch.edit->flag) == nullptr) {
      return std::nullopt;
    }
    const Resolution state = resolve(m_job, edits);
    // An edit of the path itself is made from the name that the tool writes.
    if (mismatch.edit->flag != use.flag && !is_mended(mismatch, judge(use, tool, state))) {
      return std::nullopt;
    }
    if (!m_trial) {
      m_trial.emplace(m_checked, m_options);
    }
    return m_trial->run(steps_for(m_job, edits, {}, edit::Editors(*m_job.launch)), &mismatch.rule->info).fix;
  }

  /// The job's flags were chosen for the cluster and the task, so the tool's are the first to change.
  void offer_fixes(Diagnostic& finding, const PathUse& use, const Writer& writer, const Mismatch& mismatch) {
    const CheckedTool& tool = *writer.tool;
    const bool can_change = mismatch.change && tool.code.parser.find(mismatch.change->spelling) != nullptr;
    std::vector<std::string> ways;
    if (auto fix = can_change && !writer.has_other_readers ? fix_in_tool(use, tool, mismatch) : std::nullopt) {
      fix->title += fmt::format(" for {}", tool.name());
      ways.push_back(fix->title + " and run that again");
      finding.fixes.push_back(std::move(*fix));
    }
    if (auto fix = mismatch.edit ? fix_in_job(use, tool, mismatch) : std::nullopt) {
      ways.push_back(fix->title + (ways.empty() ? "" : " for the job"));
      finding.fixes.push_back(std::move(*fix));
    }
    if (const auto& change = mismatch.change; can_change && ways.empty()) {
      ways.push_back(fmt::format("run {} {} {}", tool.name(), change->removes ? "without" : "with",
                                 trim(fmt::format("{} {}", change->spelling, change->value))));
    }
    finding.help = ways.empty() ? finding.help : join(ways, ", or ");
  }

  Checked& m_checked;
  const Job& m_job;
  const CheckOptions& m_options;
  std::optional<FixTrial> m_trial;
};

}  // namespace

std::vector<Writer> own_writers(std::span<const CheckedTool> tools, std::size_t launch_count) {
  std::vector<Writer> writers;
  for (const CheckedTool& tool : tools) {
    for (std::string& key : paths_written_by(tool)) {
      writers.push_back({.key = std::move(key), .tool = &tool, .has_other_readers = launch_count > 1});
    }
  }
  return writers;
}

void compare_with_writers(Checked& checked, std::span<const Writer> writers, const CheckOptions& options) {
  const Launch& launch = *checked.job->launch;
  if (writers.empty() || launch.is_unreadable || launch.has_lost_flags) {
    return;
  }
  Pairing pairing(checked, options);
  for (const PathUse& use : paths_read_by(*checked.job)) {
    if (const std::vector<const Writer*> found = writers_of(use, launch, writers); !found.empty()) {
      pairing.compare(use, found);
    }
  }
}

}  // namespace trainplan
