#pragma once

#include <string>

#include "base/files.hpp"
#include "report/findings/report.hpp"

namespace trainplan {

/// The report's findings as a baseline to be stored at `path`. Its file names are relative to that path.
std::string baseline_of(const Report& report, const std::string& path);

/// Drops the findings that the baseline has, as many times as it has each. A JSON report serves as one too. Throws
/// Error.
void apply_baseline(Report& report, const Files& files, const std::string& path);

/// Throws Error if the file holds anything but a baseline, whole or damaged: `--write-baseline *.sh` must cost no
/// script.
void refuse_unless_baseline(const Files& files, const std::string& path);

}  // namespace trainplan
