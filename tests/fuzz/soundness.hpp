#pragma once

#include <cstdlib>

#include "base/encoding.hpp"
#include "check/check.hpp"
#include "input/read.hpp"
#include "report/findings/formats.hpp"

/// What must hold of any input. A breach aborts, which libFuzzer reports.
namespace trainplan::fuzzing {

inline void require(bool holds) {
  if (!holds) {
    std::abort();
  }
}

inline void require_inside_file(Location where) {
  require(where && where.offset + where.length <= where.file->text.size());
}

inline void require_valid_reports(const ConfigReport& config) {
  const Report report{.configs = {config}};
  require(is_valid_utf8(findings_as_text(report, false)) && is_valid_utf8(findings_as_json(report)));
}

inline void require_sound(const Input& input) {
  require(input.launches.empty() != input.declined.empty());
  for (const Launch& launch : input.launches) {
    require_inside_file(launch.where);
    for (const Word& word : launch.argv) {
      require_inside_file(word.where);
      require_inside_file(word.origin());
    }
    for (const Diagnostic& finding : launch.diagnostics) {
      require_inside_file(finding.primary.where);
      for (const Label& label : finding.related) {
        require_inside_file(label.where);
      }
    }
  }
  // A whole check is slow, and it is the readers' own findings that have the odd places.
  if (!input.launches.empty() && !input.launches.front().diagnostics.empty()) {
    Launch launch = input.launches.front();
    launch.is_unreadable = true;
    launch.added_features.clear();
    require_valid_reports(report_on(input.path, check_launch(launch, {.stack = "megatron"})));
  }
}

}  // namespace trainplan::fuzzing
