#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "input/log/lines.hpp"

namespace trainplan::log {

/// Whether a file with this name and these first bytes is a job's log, or a digest of one.
bool is_log(std::string_view path, std::string_view start);

struct Line {
  std::uint32_t number = 0;
  std::string text;
};

/// Takes a log of any length in pieces, and keeps the few lines that tell of its last run.
class Digest {
public:
  void feed(std::string_view bytes);
  /// In their order.
  std::vector<Line> lines();
  /// A short text of which a Digest makes the same lines, with the same numbers.
  std::string text();

private:
  void end_line();
  void take(std::string_view line);
  void take_failure(LineKind kind, Line line);

  std::string m_partial;
  std::uint32_t m_number = 1;
  bool m_is_in_block = false;
  std::size_t m_block_bytes = 0;
  std::vector<Line> m_block;
  std::vector<Line> m_reports;
  std::deque<Line> m_iterations;
  /// What has gone wrong since the last iteration.
  std::vector<Line> m_failures;
  Line m_traceback;
  Line m_frame;
  bool m_ignores_exception = false;
};

}  // namespace trainplan::log
