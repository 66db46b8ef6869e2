#pragma once

#include <string_view>

#include "command_line.hpp"
#include "report/findings/report.hpp"

namespace trainplan::app {

enum class Stream { out = 1, error = 2 };

bool is_terminal(Stream stream);
/// For `--color auto`, on a terminal unless NO_COLOR is set.
bool wants_colour(const CommandLine& line, Stream stream);

/// Both write to standard error.
void tell(std::string_view text);
void complain(std::string_view message);
/// Shows one launch's findings on standard error, with the verdict.
void tell_findings(const CommandLine& line, const ConfigReport& report);

}  // namespace trainplan::app
