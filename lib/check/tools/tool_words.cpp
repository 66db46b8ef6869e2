#include "check/tools/tool_words.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/unknown_flags.hpp"
#include "flags/keys.hpp"
#include "flags/parse_faults.hpp"
#include "flags/parse_rules.hpp"

namespace trainplan {

constexpr RuleInfo k_tool_flag_ignored{
  .name = "tool-flag-ignored",
  .severity = Severity::warning,
  .phase = Phase::parse,
  .why =
    "Before MindSpeed-LLM 26.1.0, convert_ckpt_v2.py passes over words that it does not know, so a misspelt size "
    "leaves "
    "weights of another layout. It is a note for a flag of convert_ckpt.py, which the newer converter does without.",
  .upstream = "MindSpeed-LLM:convert_ckpt_v2.py:get_args",
  .bad = "python convert_ckpt_v2.py --load-dir hf --save-dir ckpt --target-pipeline-paralel-size 2\n",
  .good = "python convert_ckpt_v2.py --load-dir hf --save-dir ckpt --target-pipeline-parallel-size 2\n",
  .example_file = k_tool_example_file,
};

constexpr RuleInfo k_tool_flag_missing{
  .name = "tool-flag-missing",
  .phase = Phase::parse,
  .why = "The parser of a converter or a preprocessor insists on some flags, and so do some loaders.",
  .upstream = "argparse",
  .bad = "python tools/checkpoint/convert.py --loader core --saver core --load-dir old --save-dir new\n",
  .good =
    "python tools/checkpoint/convert.py --model-type GPT --loader core --saver core --load-dir old --save-dir new\n",
  .example_file = k_tool_example_file,
};

namespace {

std::vector<std::string> missing_flags_of(const CheckedTool& tool) {
  std::vector<std::string> missing;
  for (const ToolFlag& flag : tool.code.parser.flags) {
    if (flag.is_required && tool.arguments.find(flag.spec.spelling) == nullptr && !tool.arguments.unseen &&
        !tool.call->has_lost_flags) {
      missing.emplace_back(flag.spec.spelling);
    }
  }
  return missing;
}

class WordJudge {
public:
  explicit WordJudge(CheckedTool& tool) : m_tool(tool), m_code(tool.code), m_parser(tool.code.parser) {}

  std::vector<ToolFinding> run() {
    for (Diagnostic finding : m_tool.call->diagnostics) {
      // A stray word does no harm to a parser that passes over it.
      if (m_parser.ignores_unknown && !m_tool.call->has_lost_flags && finding.rule->name != "crlf-line-ends") {
        finding.severity = std::max(finding.severity, Severity::warning);
      }
      m_found.push_back({std::move(finding)});
    }
    for (const Word* word : m_parser.is_open ? std::span<const Word*>() : m_tool.arguments.unknown_flags) {
      judge_unknown_flag(*word);
    }
    for (const Diagnostic& finding : m_tool.arguments.diagnostics) {
      judge_value(finding);
    }
    m_tool.has_unread_code = !m_foreign.empty();
    report_foreign_words();
    for (const Occurrence& stray : m_tool.arguments.stray_words) {
      judge_stray_words(stray);
    }
    report_missing_flags();
    return std::move(m_found);
  }

private:
  std::string owner() const {
    return m_code.is_fork ? fmt::format("the checkout's {}", m_tool.name())
                          : fmt::format("{} of {} {}", m_tool.name(), m_code.release->title, m_code.release->version);
  }

  /// A trainer's name for a size is a likelier slip than any misspelling.
  std::string_view renamed(std::string_view spelling) const {
    const ToolFlag* size = m_parser.find(
      fmt::format("--target-{}", replace_all(replace_all(spelling.substr(2), "target-", ""), "-model-", "-")));
    return size != nullptr ? size->spec.spelling : "";
  }

  std::string_view nearest_flag(std::string_view spelling) const {
    std::vector<std::string_view> known;
    known.reserve(m_parser.flags.size());
    for (const ToolFlag& flag : m_parser.flags) {
      known.push_back(flag.spec.spelling);
    }
    return nearest(spelling_for_key(spelling), known);
  }

  void judge_unknown_flag(const Word& word) {
    const std::string_view spelling = spelling_in(word);
    if (is_one_of(spelling, "-h --help")) {
      return;
    }
    Diagnostic finding(parse_rules::k_unknown_flag, word.origin(),
                       fmt::format("{} has no flag {}", owner(), abridged(spelling)));
    finding.flags.emplace_back(spelling);
    const StackSet elsewhere = releases_with_flag(m_code.tool, spelling);
    const bool is_of_old_converter = m_code.tool == Tool::llm_converter_v2 &&
                                     releases_with_flag(Tool::llm_converter, spelling) != 0;
    const std::string_view size = renamed(spelling);
    finding.meant = !size.empty() ? size : elsewhere != 0 || is_of_old_converter ? "" : nearest_flag(spelling);
    const bool is_slip = !size.empty() || unknown_flags::is_near_miss(finding);
    finding.help = finding.meant.empty() ? "" : fmt::format("did you mean {}?", finding.meant);
    if (m_code.release->is(elsewhere) && !m_code.is_fork) {
      finding.notes.emplace_back("only another loader or saver adds it");
    } else if (elsewhere != 0) {
      finding.notes.push_back(fmt::format("it is a flag of {}", names_of(elsewhere, &Stack::title)));
    } else if (is_of_old_converter) {
      finding.notes.emplace_back("it is a flag of convert_ckpt.py");
    }
    std::optional<ToolChange> change;
    if (is_slip && !finding.meant.empty()) {
      change = {.spelling = m_parser.find(finding.meant)->spec.spelling, .misspelt = &word};
    }
    m_excused.push_back(finding.meant);
    if (m_parser.ignores_unknown && (m_code.is_sure || is_slip || is_of_old_converter)) {
      finding.rule = &k_tool_flag_ignored;
      finding.severity = is_of_old_converter ? Severity::note : Severity::warning;
      finding.message = fmt::format("{} ignores {}, which it does not know", owner(), abridged(spelling));
    } else if (!m_code.is_sure && !is_slip) {
      m_foreign.push_back(std::move(finding));
      return;
    }
    m_found.push_back({std::move(finding), std::move(change)});
  }

  /// A fork's new choice is often one character from a stock one, as `qwen4` is, so nearness proves nothing here.
  void judge_value(const Diagnostic& finding) {
    if (finding.rule == &parse_rules::k_invalid_choice && !m_code.is_sure) {
      m_foreign.push_back(finding);
    } else if (finding.rule != &parse_rules::k_unknown_flag || !m_code.is_fork) {
      // A fork's flags may have been read with those of other parsers, among which an abbreviation is ambiguous.
      m_found.push_back({finding});
    }
  }

  void report_foreign_words() {
    if (m_foreign.empty()) {
      return;
    }
    Diagnostic finding = m_foreign.front();
    finding.severity = Severity::warning;
    finding.rule = finding.rule == &parse_rules::k_unknown_flag ? &launch_rules::k_flag_unknown_to_stock : finding.rule;
    finding.meant.clear();
    for (const Diagnostic& other : std::span(m_foreign).subspan(1)) {
      if (finding.flags.size() < Diagnostic::k_most_flags) {
        finding.flags.push_back(other.flags.front());
        finding.related.push_back({other.primary.where, "nor does it take this"});
      }
    }
    finding.notes.push_back(fmt::format("{} unless it is a fork's or another release's",
                                        m_parser.ignores_unknown && finding.rule != &parse_rules::k_invalid_choice
                                          ? "the tool passes over it"
                                          : "the tool stops here"));
    finding.help = "pass --source DIR for the checkout that it runs, to have its flags read";
    m_found.push_back({std::move(finding)});
  }

  void judge_stray_words(const Occurrence& stray) {
    Diagnostic finding = parse_faults::stray_words(stray.words, stray.spec);
    if (m_parser.ignores_unknown) {
      finding.rule = &k_tool_flag_ignored;
      finding.notes.push_back(fmt::format("{} passes over it", owner()));
    }
    // A fork's parser may have positional arguments.
    if (m_parser.ignores_unknown || m_tool.has_unread_code || m_code.is_fork) {
      finding.severity = Severity::warning;
    }
    m_found.push_back({std::move(finding)});
  }

  void report_missing_flags() {
    std::vector<std::string> missing = missing_flags_of(m_tool);
    std::erase_if(missing, [&](const std::string& flag) { return std::ranges::count(m_excused, flag) > 0; });
    if (missing.empty() || m_tool.has_unread_code || !m_tool.arguments.stray_words.empty() ||
        !m_tool.call->diagnostics.empty()) {
      return;
    }
    Diagnostic finding(k_tool_flag_missing, m_tool.place_of(""),
                       fmt::format("{} needs {}", owner(), join_prose(missing, "and")));
    finding.flags = std::move(missing);
    m_found.push_back({std::move(finding)});
  }

  CheckedTool& m_tool;
  const ToolCode& m_code;
  const ToolParser& m_parser;
  std::vector<ToolFinding> m_found;
  /// About words that only other code could take.
  std::vector<Diagnostic> m_foreign;
  /// A flag that is misspelt was still meant.
  std::vector<std::string> m_excused;
};

}  // namespace

std::size_t count_misfits(const CheckedTool& tool) {
  const auto errors = std::ranges::count(tool.arguments.diagnostics, Severity::error, &Diagnostic::severity);
  return tool.arguments.unknown_flags.size() + static_cast<std::size_t>(errors) + missing_flags_of(tool).size() +
         (tool.code.missing_plugin ? 1 : 0);
}

std::vector<ToolFinding> judge_words(CheckedTool& tool) {
  return WordJudge(tool).run();
}

}  // namespace trainplan
