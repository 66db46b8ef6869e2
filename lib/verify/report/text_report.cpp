#include <fmt/core.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "verify/report/report.hpp"

namespace trainplan::verify {
namespace {

constexpr std::size_t k_ranks_listed = 16;
constexpr std::size_t k_figures_per_line = 5;

/// The end of a figure's name gives its unit.
std::string figure_text(const Figure& figure) {
  const auto label = [&](std::string_view suffix) {
    const std::string stem = figure.name.substr(0, figure.name.size() - suffix.size());
    return replace_all(replace_all(replace_all(stem, "device_saved", "saved on device"), "avg_", "avg "), " sq_",
                       "_sq ");
  };
  if (figure.name.ends_with("_bytes_per_second")) {
    return fmt::format("{} {}/s", label("_bytes_per_second"), format_bytes(figure.value));
  }
  if (figure.name.ends_with("_bytes")) {
    return fmt::format("{} {}{}", label("_bytes"), figure.value < 0 ? "-" : "", format_bytes(std::abs(figure.value)));
  }
  return fmt::format("{} {:.4f}", label(""), figure.value);
}

std::string error_text(const CheckResult& check) {
  const Finding& finding = check.finding;
  if (!finding.max_error) {
    return "";
  }
  if (finding.tolerance == 0.0) {
    return check.status == Status::pass ? "bit-exact" : "";
  }
  return fmt::format("error {:.2g}, tolerance {:.2g}", *finding.max_error, *finding.tolerance);
}

std::string failed_ranks_text(const CheckResult& check) {
  std::vector<std::string> ranks;
  for (std::size_t at = 0; at < std::min(check.failed_ranks.size(), k_ranks_listed); ++at) {
    ranks.push_back(std::to_string(check.failed_ranks[at]));
  }
  if (check.failed_ranks.size() > k_ranks_listed) {
    ranks.push_back(fmt::format("{} more", check.failed_ranks.size() - k_ranks_listed));
  }
  return "failed on ranks " + join_prose(ranks, "and");
}

std::vector<std::string> detail_lines(const CheckResult& check) {
  std::vector<std::string> lines = {check.reason, check.failed_ranks.size() > 1 ? failed_ranks_text(check) : "",
                                    check.shape};
  const std::vector<Figure>& figures = check.finding.figures;
  for (std::size_t at = 0; at < figures.size(); ++at) {
    (at % k_figures_per_line == 0 ? lines.emplace_back() : lines.back().append(", ")) += figure_text(figures[at]);
  }
  for (const Traffic& traffic : check.finding.traffic) {
    lines.push_back(fmt::format("{} of {} over {}: {}", traffic.collective, traffic.tensor, traffic.group,
                                format_bytes(traffic.bytes)));
    if (traffic.calls > 1) {
      lines.back() += fmt::format(" in {} calls", traffic.calls);
    }
    if (traffic.plan_bytes != traffic.bytes) {
      lines.back() += fmt::format(" ({} in the plan)", format_bytes(traffic.plan_bytes));
    }
  }
  for (const std::string& note : check.notes) {
    lines.push_back("note: " + note);
  }
  std::erase(lines, "");
  return lines;
}

std::string heading(const Report& report) {
  const Hardware& hardware = report.hardware;
  std::string text = fmt::format("source:   {}\nbackend:  {} ({})", printable(report.source), hardware.backend_name(),
                                 hardware.device_name);
  text += hardware.reason.empty() ? "\n" : fmt::format(", since {}\n", hardware.reason);
  if (report.processes > 1) {
    text += fmt::format("ranks:    {} MPI processes\n", report.processes);
  }
  if (!report.is_full_size && !report.checks.empty()) {
    text += "shapes:   scaled down (--full-size runs the plan's own)\n";
  }
  for (const Requirement& requirement : report.requirements) {
    text += fmt::format("requires: {}: {} ({})\n", printable(requirement.name), name_of(requirement.state),
                        requirement.detail);
  }
  return text;
}

std::string verdict(const Report& report) {
  if (report.checks.empty()) {
    return "nothing to verify: the plan uses no compression, swap-attention, TP-2D or --disable-gloo-group";
  }
  const Status status = report.status();
  return fmt::format("{} on {}: {} passed, {} failed, {} skipped",
                     status == Status::pass   ? "verified"
                     : status == Status::fail ? "FAILED"
                                              : "nothing was verified",
                     report.hardware.backend_name(), report.count(Status::pass), report.count(Status::fail),
                     report.count(Status::skipped));
}

}  // namespace

std::string render_text(const Report& report) {
  std::size_t name_width = 0;
  for (const CheckResult& check : report.checks) {
    name_width = std::max(name_width, check.name.size());
  }
  std::string text = heading(report) + (report.checks.empty() ? "" : "\n");
  for (const CheckResult& check : report.checks) {
    text += trim(fmt::format("{:<9}{:<{}}  {}", check.status == Status::fail ? "FAIL" : name_of(check.status),
                             check.name, name_width, error_text(check)));
    text += '\n';
    for (const std::string& line : detail_lines(check)) {
      text += fmt::format("           {}\n", line);
    }
  }
  return fmt::format("{}\n{}\n", text, verdict(report));
}

}  // namespace trainplan::verify
