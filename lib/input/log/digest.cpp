#include "input/log/digest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "input/form.hpp"

namespace trainplan::log {
namespace {

/// Starts a line that holds the next line's number.
constexpr char k_number_mark = '\x1e';
constexpr std::size_t k_most_block_bytes = std::size_t{1} << 20;
constexpr std::size_t k_most_report_bytes = 2000;
constexpr std::size_t k_most_reports = 512;
constexpr std::size_t k_most_iterations = 101;
constexpr std::size_t k_most_failure_lines = 192;

/// Without a terminal's colours, and the zero bytes that a crash leaves.
void clean(std::string& line) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\x1b') {
      at = static_cast<std::size_t>(
        std::find_if(line.begin() + static_cast<std::ptrdiff_t>(at), line.end(), is_letter) - line.begin());
    } else if (line[at] != '\0') {
      line[kept++] = line[at];
    }
  }
  line.resize(kept);
}

bool has_log_name(std::string_view path) {
  const std::string name = to_lower(file_name_of(path));
  return name.ends_with(".log") || name.ends_with(".out") || name.ends_with(".err") || contains(name, ".log.");
}

}  // namespace

bool is_log(std::string_view path, std::string_view start) {
  if (has_input_ending(path) || has_shell_shebang(start)) {
    return false;
  }
  return has_log_name(path) || start.starts_with(k_number_mark) ||
         (contains(start, "rguments ------------------------") && contains(start, " ................")) ||
         (contains(start, "Traceback (most recent call last):") && !start.starts_with("#!"));
}

void Digest::feed(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t end = std::min(bytes.find('\n'), bytes.size());
    m_partial.append(bytes.substr(0, std::min(end, limits::k_log_line_bytes - m_partial.size())));
    if (end < bytes.size()) {
      end_line();
    }
    bytes.remove_prefix(std::min(end + 1, bytes.size()));
  }
}

void Digest::end_line() {
  if (m_partial.starts_with(k_number_mark)) {
    m_number = static_cast<std::uint32_t>(parse_python_int(m_partial.substr(1)).value_or(m_number));
  } else {
    if (m_partial.find('\x1b') != std::string::npos || m_partial.find('\0') != std::string::npos) {
      clean(m_partial);
    }
    // A progress bar starts its line afresh.
    for (std::string_view rest = m_partial; !rest.empty();) {
      const std::size_t end = std::min(rest.find('\r'), rest.size());
      take(rest.substr(0, end));
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
    ++m_number;
  }
  m_partial.clear();
}

void Digest::take(std::string_view line) {
  const LineKind kind = kind_of(line);
  const auto shortened = [&] { return Line{m_number, std::string(line.substr(0, k_most_report_bytes))}; };
  if (kind == LineKind::block_start) {
    // A restart appends to the log, and only the last run counts.
    m_block = {shortened()};
    m_block_bytes = 0;
    m_is_in_block = true;
    m_reports.clear();
    m_iterations.clear();
    m_failures.clear();
  } else if (kind == LineKind::argument || kind == LineKind::block_end) {
    m_block_bytes += m_is_in_block ? line.size() : 0;
    if (m_is_in_block && m_block_bytes <= k_most_block_bytes) {
      m_block.push_back({m_number, std::string(line)});
    }
    m_is_in_block = m_is_in_block && kind == LineKind::argument;
  } else if (kind == LineKind::vocabulary || kind == LineKind::memory) {
    if (m_reports.size() < k_most_reports) {
      m_reports.push_back(shortened());
    }
  } else if (kind == LineKind::iteration) {
    m_iterations.push_back(shortened());
    if (m_iterations.size() > k_most_iterations) {
      m_iterations.pop_front();
    }
    // The job has lived through those.
    m_failures.clear();
    m_traceback = {};
  } else if (kind != LineKind::other) {
    take_failure(kind, shortened());
  }
}

void Digest::take_failure(LineKind kind, Line line) {
  if (kind == LineKind::ignored_traceback) {
    m_ignores_exception = true;
  } else if (kind == LineKind::traceback || kind == LineKind::frame) {
    (kind == LineKind::frame ? m_frame : m_traceback) = std::move(line);
  } else if (kind == LineKind::exception && (m_traceback.number == 0 || std::exchange(m_ignores_exception, false))) {
    m_traceback = {};
  } else if (m_failures.size() < k_most_failure_lines) {
    if (kind == LineKind::exception) {
      m_failures.push_back(m_traceback);
      m_failures.push_back(std::exchange(m_frame, {}));
    }
    m_failures.push_back(std::move(line));
  }
}

std::vector<Line> Digest::lines() {
  end_line();
  std::vector<Line> all = m_block;
  all.insert(all.end(), m_reports.begin(), m_reports.end());
  all.insert(all.end(), m_iterations.begin(), m_iterations.end());
  all.insert(all.end(), m_failures.begin(), m_failures.end());
  std::erase_if(all, [](const Line& line) { return line.text.empty(); });
  std::ranges::stable_sort(all, {}, &Line::number);
  const auto repeated = std::ranges::unique(
    all, [](const Line& a, const Line& b) { return a.number == b.number && a.text == b.text; });
  all.erase(repeated.begin(), repeated.end());
  return all;
}

std::string Digest::text() {
  std::string out = fmt::format("{}1\n", k_number_mark);
  for (const Line& line : lines()) {
    out += fmt::format("{}{}\n{}\n", k_number_mark, line.number, line.text);
  }
  return out;
}

}  // namespace trainplan::log
