#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>

#include "base/text.hpp"
#include "base/unicode.hpp"
#include "report/common/palette.hpp"
#include "report/findings/formats.hpp"

namespace trainplan {
namespace {

Colour colour_of(Severity severity) {
  return severity == Severity::error ? Colour::red : severity == Severity::warning ? Colour::yellow : Colour::cyan;
}

std::string place_of(const ShownLabel& label) {
  return label.is_command_line ? "command line"
                               : fmt::format("{}:{}:{}", printable(label.file), label.line, label.column);
}

std::string excerpts_of(const ShownFinding& finding, const Palette& paint) {
  std::vector<const ShownLabel*> labels{&finding.primary};
  std::size_t gutter = std::to_string(finding.primary.line).size();
  for (const ShownLabel& label : finding.related) {
    labels.push_back(&label);
    gutter = std::max(gutter, std::to_string(label.line).size());
  }
  gutter = std::max<std::size_t>(gutter, 2) + 2;
  std::ranges::stable_sort(labels, {}, [&](const ShownLabel* label) {
    return std::tuple(label->file != finding.primary.file, std::string_view(label->file), label->line, label->column);
  });

  std::string out = fmt::format("  {} {}\n", paint(Colour::blue, "-->"), place_of(finding.primary));
  const ShownLabel* previous = nullptr;
  // Where the last row of marks ends, if more can follow on it.
  std::optional<std::size_t> row_width;
  for (const ShownLabel* label : labels) {
    if (previous != nullptr && previous->file != label->file) {
      out += fmt::format("  {} {}\n", paint(Colour::blue, ":::"), place_of(*label));
    }
    const std::string line = label->before + label->marked + label->after;
    if (previous == nullptr || previous->file != label->file || previous->line != label->line ||
        previous->before + previous->marked + previous->after != line) {
      const std::string number = label->is_command_line ? "" : std::to_string(label->line);
      out += fmt::format("{} {}\n", paint(Colour::blue, fmt::format("{:>{}} |", number, gutter)), line);
      row_width.reset();
    }
    const std::size_t start = display_width(label->before);
    if (row_width && *row_width < start) {
      out.pop_back();
    } else {
      out += paint(Colour::blue, fmt::format("{:>{}} |", "", gutter)) + " ";
      row_width = 0;
    }
    const bool is_primary = label == &finding.primary;
    const std::string marks(std::max<std::size_t>(display_width(label->marked), 1), is_primary ? '^' : '-');
    out += fmt::format("{}{}\n", std::string(start - *row_width, ' '),
                       paint(is_primary ? colour_of(finding.severity) : Colour::blue,
                             label->text.empty() ? marks : marks + " " + printable(label->text)));
    row_width = label->text.empty() ? std::optional(start + marks.size()) : std::nullopt;
    previous = label;
  }
  return out;
}

std::string verdict_of(const ConfigReport& config, bool shows_line) {
  const auto count = [&](Severity severity) {
    return std::ranges::count(config.findings, severity, &ShownFinding::severity) +
           std::ranges::count(config.repeated, severity, &ShownFinding::severity);
  };
  std::vector<std::string> counts;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    if (count(severity) > 0) {
      counts.push_back(counted(count(severity), name_of(severity)));
    }
  }
  const std::string clean = config.has_unselected_problems  ? "no problem of those selected"
                            : config.has_baselined_problems ? "no new problem"
                            : config.unchecked.empty()      ? "OK"
                                                            : "no problem found in what could be checked";
  const std::string line = !config.called_file.empty()
                             ? fmt::format(", through {}:{}", printable(config.called_file), config.line)
                           : shows_line ? fmt::format(":{}", config.line)
                                        : "";
  return fmt::format(
    "{}{}: {}{} on {} {}{}{}\n", printable(config.source), line, counts.empty() ? clean : join(counts, ", "),
    config.tool.empty() ? "" : fmt::format(" for {}", config.tool), config.stack->name, config.stack->version,
    config.world_size ? ", " + counted(*config.world_size, "device") : "",
    config.stack_reason.empty()
      ? ""
      : fmt::format(" ({} chosen by {})", config.is_stack_stated ? "release" : "stack", config.reason_for_release()));
}

std::string unchecked_of(const ConfigReport& config) {
  std::map<std::string, int> by_need;
  for (const ShownUnchecked& rule : config.unchecked) {
    ++by_need[rule.needs];
  }
  std::string out;
  for (const auto& [needs, count] : by_need) {
    out += fmt::format("  {} went unchecked; that needs {}\n", counted(count, "rule"), printable(needs));
  }
  return out;
}

std::string totals_of(const Report& report) {
  const auto undecided = std::ranges::count_if(report.configs,
                                               [](const ConfigReport& config) { return !config.unchecked.empty(); });
  const auto launches = std::ranges::count(report.configs, "", &ConfigReport::tool);
  std::string out = fmt::format("{}{} checked: {}, {}", counted(launches, "launch"),
                                report.tool_runs == 0 ? "" : " and " + counted(report.tool_runs, "tool run"),
                                counted(report.count(Severity::error), "error"),
                                counted(report.count(Severity::warning), "warning"));
  if (undecided > 0) {
    out += fmt::format("; {} with unchecked rules", undecided);
  }
  if (!report.skipped.empty()) {
    out += fmt::format("; {} skipped", counted(std::ssize(report.skipped), "file"));
  }
  return out + "\n";
}

}  // namespace

std::string finding_as_text(const ShownFinding& finding, bool uses_colour) {
  const Palette paint{uses_colour};
  std::string out = paint(colour_of(finding.severity),
                          fmt::format("{}[{}]", name_of(finding.severity), finding.rule->name)) +
                    paint(Colour::bold, ": " + printable(finding.message)) + "\n";
  if (!finding.primary.file.empty()) {
    out += excerpts_of(finding, paint);
  }
  const auto add = [&](std::string_view kind, const std::string& text) {
    out += text.empty() ? "" : fmt::format("  {}: {}\n", paint(Colour::bold, kind), printable(text));
  };
  for (const std::string& note : finding.notes) {
    add("note", note);
  }
  add("note", consequence_of(*finding.rule, finding.severity));
  add("help", finding.help);
  return out + "\n";
}

std::string findings_as_text(const Report& report, bool uses_colour) {
  // In a long run, a line for each clean launch would bury the findings.
  constexpr std::size_t k_most_listed = 10;
  std::string out;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      out += finding_as_text(finding, uses_colour);
    }
    if (!config.findings.empty() || !config.repeated.empty() || !config.unchecked.empty() ||
        report.configs.size() <= k_most_listed) {
      const auto is_sibling = [&](const ConfigReport* other) { return other->source == config.source; };
      const bool has_siblings = (&config != &report.configs.front() && is_sibling(&config - 1)) ||
                                (&config != &report.configs.back() && is_sibling(&config + 1));
      out += verdict_of(config, has_siblings) + unchecked_of(config);
      if (!config.repeated.empty()) {
        out += fmt::format("  {} shown with another launch\n", counted(std::ssize(config.repeated), "finding"));
      }
      out += report.configs.size() > 1 && !config.findings.empty() ? "\n" : "";
    }
  }
  if (report.configs.size() > 1 || (!report.skipped.empty() && !report.configs.empty())) {
    out += totals_of(report);
  }
  if (report.baselined > 0) {
    out += fmt::format("{} in the baseline not shown\n", counted(report.baselined, "finding"));
  }
  return out;
}

std::string findings_alone_as_text(const Report& report, bool uses_colour) {
  std::string out;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      out += finding_as_text(finding, uses_colour);
    }
  }
  return out;
}

std::string fixed_as_text(std::span<const FixedFinding> fixed, bool uses_colour) {
  const Palette paint{uses_colour};
  std::string out;
  for (const FixedFinding& each : fixed) {
    const ShownLabel& place = each.finding.primary;
    out += fmt::format("{} {}:{}: {}\n", paint(Colour::green, fmt::format("fixed[{}]", each.finding.rule->name)),
                       printable(place.file), place.line, printable(each.title));
  }
  return out + (fixed.empty() ? "" : "\n");
}

std::string offer_to_fix(const Report& report) {
  int safe = 0;
  int unsafe = 0;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      if (!finding.fixes.empty()) {
        ++(finding.fixes.front().is_safe ? safe : unsafe);
      }
    }
  }
  if (safe == 0) {
    return unsafe == 0 ? "" : fmt::format("--fix --unsafe-fixes can mend {}\n", counted(unsafe, "finding"));
  }
  return fmt::format("--fix can mend {}{}\n", counted(safe, "finding"),
                     unsafe == 0 ? "" : fmt::format(", and {} more with --unsafe-fixes", unsafe));
}

std::string findings_as_lines(const Report& report) {
  std::string out;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      const ShownLabel& place = finding.primary;
      out += printable(fmt::format("{}:{}:{}: {}: {} [{}]", place.file.empty() ? config.source : place.file,
                                   std::max(place.line, 1), std::max(place.column, 1), name_of(finding.severity),
                                   finding.message, finding.rule->name)) +
             "\n";
    }
  }
  return out;
}

std::string full_message(const ShownFinding& finding) {
  std::string out = printable(finding.message);
  for (const std::string& note : finding.notes) {
    out += "\nnote: " + printable(note);
  }
  const std::string consequence = consequence_of(*finding.rule, finding.severity);
  out += consequence.empty() ? "" : "\nnote: " + consequence;
  return finding.help.empty() ? out : out + "\nhelp: " + printable(finding.help);
}

}  // namespace trainplan
