#include <algorithm>
#include <cmath>

#include "base/number.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "flags/handles.hpp"
#include "flags/keys.hpp"
#include "plan/memory/budget.hpp"
#include "plan/memory/not_modelled.hpp"
#include "report/common/columns.hpp"
#include "report/common/numbers.hpp"
#include "report/common/palette.hpp"
#include "report/fit/changes.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_most_obstacles_shown = 5;

/// The job as it is, or a proposal.
struct Entry {
  std::string label;
  const fit::Figures* figures;
};

std::string bytes_text(std::int64_t bytes) {
  return format_bytes(static_cast<double>(bytes));
}

std::string gib_text(std::int64_t bytes) {
  return fmt::format("{:.1f}", static_cast<double>(bytes) / memory::k_gib);
}

/// The first column goes to the left and the others to the right. A column with nothing but its heading is left out.
std::string table_text(std::vector<Row> rows, const Palette& paint) {
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    if (std::all_of(rows.begin() + 1, rows.end(), [&](const Row& row) { return row[column] == "-"; })) {
      std::ranges::for_each(rows, [&](Row& row) { row[column].clear(); });
    }
  }
  const std::string table = aligned(rows, "l" + std::string(rows.front().size() - 1, 'r'));
  const std::size_t heading_end = table.find('\n');
  return paint(Colour::bold, table.substr(0, heading_end)) + table.substr(heading_end);
}

class FitText {
public:
  FitText(const FitReport& report, bool uses_colour) : m_report(report), m_result(report.result), m_paint{uses_colour} {
    if (m_result.current) {
      m_entries.push_back({"now", &*m_result.current});
    }
    for (const fit::Proposal& proposal : m_result.proposals) {
      m_entries.push_back({std::to_string(&proposal - m_result.proposals.data() + 1), &proposal.figures});
    }
    if (m_result.closest) {
      m_entries.push_back({"closest", &m_result.closest->figures});
    }
    double shortest = 100;
    for (const Entry& entry : m_entries) {
      shortest = std::min(shortest, entry.figures->step.seconds.total());
    }
    m_decimals = std::clamp(2 - static_cast<int>(std::floor(std::log10(std::max(shortest, 1e-6)))), 1, 6);
  }

  std::string text() const {
    if (m_result.has_lasting_error) {
      return "No layout was tried: the job has errors that no layout mends.\n";
    }
    std::vector<std::string> parts = {size_table(), heading() + verdict()};
    if (!m_entries.empty()) {
      parts.insert(parts.end(), {layout_table(), time_table()});
    }
    for (const fit::Proposal& proposal : m_result.proposals) {
      parts.push_back(instructions(proposal));
    }
    if (m_result.closest) {
      parts.push_back(instructions("Closest", *m_result.closest));
    }
    parts.insert(parts.end(), {remarks(), m_entries.empty() ? "" : assumed_figures()});
    std::erase(parts, "");
    return join(parts, "\n");
  }

  std::string instructions(const fit::Proposal& proposal) const {
    return instructions(fmt::format("Proposal {}", &proposal - m_result.proposals.data() + 1), proposal);
  }

private:
  std::string seconds_text(double seconds) const {
    return seconds > 0 ? fmt::format("{:.{}f}", seconds, m_decimals) : "-";
  }

  std::string heading() const {
    const Device& device = m_report.request.device;
    const Stack& stack = m_report.checked.stack();
    return fmt::format("{}: {} {} on {} x {}{}, global batch {}\nTried {} and checked {} in full{}.\n",
                       m_paint(Colour::bold, printable(m_report.source)), stack.name, stack.version,
                       m_report.checked.world_size().value_or(0),
                       device.name.empty() ? "" : printable(device.name) + " with ", bytes_text(device.memory_bytes),
                       m_result.global_batch.value_or(0), counted(m_result.layouts_tried, "layout"),
                       counted(m_result.candidates_checked, "candidate"),
                       m_result.is_cut_short ? ", which is the limit; --keep narrows the search" : "");
  }

  std::string verdict() const {
    if (!m_result.proposals.empty()) {
      return m_result.current ? "" : "The job's own layout cannot run as it is.\n";
    }
    if (!m_result.closest) {
      return m_paint(Colour::red, "Nothing fits.") +
             (m_result.layouts_tried == 0
                ? " No sizes that may be chosen divide the model, the batch and the cluster.\n"
                : " No valid layout was found within the host's memory.\n");
    }
    const fit::Figures& figures = m_result.closest->figures;
    return m_paint(Colour::red, "Nothing fits.") + "\n" +
           wrapped("", fmt::format("The closest is {} short: it needs {} and a margin of {}, and can use {}.",
                                   bytes_text(figures.excess_bytes()), bytes_text(figures.memory.peak_bytes),
                                   bytes_text(figures.budget.margin_bytes(figures.memory)),
                                   bytes_text(std::max<std::int64_t>(0, figures.budget.usable_bytes()))));
  }

  std::string layout_table() const {
    const bool has_experts = !m_report.checked.job->arguments.values[flag::num_experts.index].is_none();
    std::vector<Row> rows = {
      {"", "TP", "PP", "VPP", "CP", "EP", "DP", "MBS", "peak GiB", "headroom", "fit", "host GiB", "step s", "vs now"}};
    for (const auto& [label, figures] : m_entries) {
      const memory::Degrees& split = figures->split;
      const Fit fit = figures->budget.fit_of(figures->memory);
      const bool compares = m_result.current && figures != &*m_result.current;
      rows.push_back(
        {label, split.is_tp_2d() ? fmt::format("{}x{}", split.tp_x, split.tp_y) : fmt::format("{}", split.tp),
         std::to_string(figures->schedule.stages), std::to_string(figures->schedule.chunks),
         fmt::format("{}", split.cp), has_experts ? std::to_string(figures->stated_ep) : "-",
         fmt::format("{}", split.dp), std::to_string(figures->micro_batch), gib_text(figures->memory.peak_bytes),
         gib_text(figures->budget.headroom_bytes(figures->memory)),
         fit == Fit::fits    ? "yes"
         : fit == Fit::tight ? "tight"
                             : "no",
         figures->pinned_host_bytes > 0 ? gib_text(figures->pinned_host_bytes) : "-",
         seconds_text(figures->step.seconds.total()),
         compares
           ? fmt::format(
               "{:+}%", std::lround(100 * (figures->step.seconds.total() / m_result.current->step.seconds.total() - 1)))
           : "-"});
    }
    return fmt::format(
             "Estimated memory of the fullest device, and step time. A fit needs headroom of {:.3g}% of the peak.\n",
             100 * m_entries.front().figures->budget.margin) +
           table_text(rows, m_paint);
  }

  std::string size_table() const {
    if (m_report.sizes.empty()) {
      return "";
    }
    const fit::ClusterSize& fewest = m_report.sizes.front();
    const bool has_one_batch = std::ranges::count(m_report.sizes, fewest.global_batch,
                                                  &fit::ClusterSize::global_batch) == std::ssize(m_report.sizes);
    std::vector<Row> rows = {{"nodes", "batch", "TP", "PP", "CP", "EP", "DP", "peak GiB", "step", "MFU", "whole run"}};
    for (const auto& [nodes, per_node, batch, figures] : m_report.sizes) {
      const timing::Step& step = figures.step;
      rows.push_back(
        {std::to_string(nodes), has_one_batch ? "-" : std::to_string(batch), fmt::format("{}", figures.split.tp),
         std::to_string(figures.schedule.stages), fmt::format("{}", figures.split.cp),
         figures.stated_ep > 1 ? std::to_string(figures.stated_ep) : "-", fmt::format("{}", figures.split.dp),
         gib_text(figures.memory.peak_bytes), duration_text(step.seconds.total()),
         fmt::format("{:.0f}%", 100 * step.mfu), step.total_seconds ? duration_text(*step.total_seconds) : "-"});
    }
    return fmt::format("The job fits on {} of {}. The fastest layout on each number of nodes:\n",
                       counted(fewest.nodes, "node"), counted(fewest.devices_per_node, "device")) +
           table_text(rows, m_paint);
  }

  std::string time_table() const {
    std::vector<Row> rows = {{""}};
    rows.front().insert(rows.front().end(), timing::k_term_names.begin(), timing::k_term_names.end());
    rows.front().insert(rows.front().end(), {"(inside nodes)", "(across)"});
    for (const auto& [label, figures] : m_entries) {
      Row& row = rows.emplace_back(Row{label});
      for (const double seconds : figures->step.seconds.terms) {
        row.push_back(seconds_text(seconds));
      }
      row.push_back(seconds_text(figures->step.seconds.communication.inside));
      row.push_back(seconds_text(figures->step.seconds.communication.across));
    }
    return "Estimated seconds of a step. Communication counts where no computation hides it.\n" +
           table_text(rows, m_paint);
  }

  std::string change_line(const ShownChange& change) const {
    const FlagSpec& spec = *change.spec;
    std::string words(spec.spelling);
    if (change.variable && change.before && change.after) {
      return fmt::format("  {}    {}={}  (now {}, for {})\n", m_paint(Colour::yellow, "set"), *change.variable,
                         shell_quote(*change.after), printable(abridged(*change.before)), words);
    }
    if (m_report.checked.job->launch->spelling == Launch::Spelling::keys) {
      words = key_for_spelling(spec.spelling);
      if (change.after) {
        // YAML would read a list of layers with commas as one number or as text, depending on its version.
        const std::string listed = fmt::format("[{}]", replace_all(replace_all(*change.after, ",", " "), " ", ", "));
        words += ": " + (spec.is_switch()                                   ? "true"
                         : spec.is_list() || spec.flag == flag::noop_layers ? listed
                                                                            : shell_quote(*change.after));
      }
    } else if (change.after && !spec.is_switch()) {
      words += " " + (spec.is_list() ? *change.after : shell_quote(*change.after));
    }
    if (!change.after) {
      return fmt::format("  {} {}\n", m_paint(Colour::red, "remove"), words);
    }
    return change.before ? fmt::format("  {}    {}  (now {})\n", m_paint(Colour::yellow, "set"), words,
                                       printable(abridged(*change.before)))
                         : fmt::format("  {}    {}\n", m_paint(Colour::green, "add"), words);
  }

  std::string instructions(const std::string& title, const fit::Proposal& proposal) const {
    const ShownChanges changes = changes_in(proposal, m_report);
    std::string text = m_paint(Colour::bold, title) + (changes.flags.empty() ? ": the job as it is\n"
                                                       : proposal.moves_weights
                                                         ? "\n"
                                                         : ": the weights stay where they are\n");
    for (const ShownChange& change : changes.flags) {
      text += change_line(change);
    }
    for (const auto& [name, value] : changes.env) {
      text += fmt::format("  {} {}={}\n", m_paint(Colour::green, "export"), name, shell_quote(value));
    }
    for (const std::string& rule : changes.new_warnings) {
      text += fmt::format("  it brings the warning {}\n", rule);
    }
    for (const fit::SideEffect& effect : proposal.side_effects) {
      text += wrapped(fmt::format("  it affects {}: ", effect.affected()), effect.message);
    }
    return text + (proposal.checked.starts_on_stock ? "" : "  it does not start on the stock release\n");
  }

  std::string remarks() const {
    std::vector<std::string> allowable;
    std::vector<std::string> errors;
    for (const fit::Obstacle& obstacle : m_result.obstacles) {
      if (obstacle.can_be_allowed) {
        allowable.emplace_back(obstacle.rule->name);
      } else if (m_result.proposals.empty() && errors.size() < k_most_obstacles_shown) {
        errors.push_back(fmt::format("{} ({})", obstacle.rule->name, obstacle.candidates));
      }
    }
    std::string text;
    if (!errors.empty()) {
      text += wrapped("", fmt::format("Candidates were refused by {}.", join_prose(errors, "and")));
    }
    if (!allowable.empty()) {
      text += wrapped("", fmt::format("Some candidates were left out for a warning, which --allow admits: {}.",
                                      join(allowable, ", ")));
    }
    for (const fit::SideEffect& effect : m_result.avoided_effects) {
      text += wrapped("",
                      fmt::format("Some candidates were left out because they affect {}: {}. --allow {} admits them.",
                                  effect.affected(), effect.message, effect.name));
    }
    Reader c(m_report.checked.resolution);
    if (const std::vector<std::string> left_out = memory::flags_not_modelled(c); !left_out.empty()) {
      text += wrapped("", "The " + memory::caveat_for(left_out) + ".");
    }
    return text;
  }

  std::string assumed_figures() const {
    const Device& device = m_report.request.device;
    std::vector<std::string> figures;
    for (const Assumption& assumption : assumptions()) {
      figures.push_back(fmt::format("{}={:.4g}{}{},", assumption.name, assumption.in_units(m_report.result.machine),
                                    assumption.unit == "%" ? "" : " ", assumption.unit));
    }
    figures.back().pop_back();
    using enum timing::Step::Basis;
    const timing::Step& step = m_entries.front().figures->step;
    const std::string basis = step.basis == anchored     ? "anchored to a measured run"
                              : step.basis == calibrated ? "calibrated on published runs"
                                                         : "nominal: no such run was measured";
    return wrapped("", fmt::format("Times are {}, and may be off by {:.0f}%. Assumed for each {}, unless --assume "
                                   "NAME=VALUE says otherwise:",
                                   basis, 100 * (step.high_seconds / step.seconds.total() - 1),
                                   printable(device.name_on(m_report.checked.stack())))) +
           wrapped("  ", std::vector<std::string_view>(figures.begin(), figures.end()));
  }

  const FitReport& m_report;
  const fit::Result& m_result;
  Palette m_paint;
  std::vector<Entry> m_entries;
  int m_decimals = 1;
};

}  // namespace

std::string proposal_as_text(const fit::Proposal& proposal, const FitReport& report, bool uses_colour) {
  return FitText(report, uses_colour).instructions(proposal);
}

std::string fit_as_text(const FitReport& report, bool uses_colour) {
  return FitText(report, uses_colour).text();
}

}  // namespace trainplan
