#include "input/shell/script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/launch/retyping.hpp"
#include "input/shell/launch/script_mistakes.hpp"
#include "input/shell/launch/suppressions.hpp"
#include "input/shell/passes.hpp"

namespace trainplan::shell {
namespace {

Outcome read_launches(Library& library, const ReadOptions& options, Budget& budget) {
  auto [trace, found] = follow_with_inputs(library, options, budget);
  add_script_mistakes(library, *trace, found);
  add_suppressions(*trace, found.launches);
  add_suppressions(*trace, found.tools);
  return {
    .launches = std::move(found.launches), .declined = std::move(found.declined), .tools = std::move(found.tools)};
}

/// Whether look-alikes harm the job shows by reading the script again with them retyped. If they do, that reading is
/// kept, since all that is wrong with the other may be their doing.
void judge_pasted_syntax(const Code& code, const Library& written, Library::Mending mending, const ReadOptions& options,
                         Sources& sources, Outcome& outcome) {
  if (written.pasted_syntax().empty()) {
    return;
  }
  std::vector<PastedSyntax> pasted = written.pasted_syntax();
  std::string loss;
  try {
    Budget budget(*written.main().file);
    mending.pasted_syntax = true;
    Library library(code, *options.files, sources, budget, mending);
    Outcome retyped = read_launches(library, options, budget);
    loss = loss_by_pasting(outcome.launches, retyped.launches);
    if (!loss.empty()) {
      outcome = std::move(retyped);
      pasted = library.pasted_syntax();
    }
  } catch (const Error&) {
    // The script as written is within the limits, so it is not refused.
    loss.clear();
  }
  if (!outcome.launches.empty()) {
    blame_pasted_syntax(std::move(pasted), loss, outcome.launches.front());
  } else if (const auto first = std::ranges::find_if(pasted, &PastedSyntax::is_plainly_wrong); first != pasted.end()) {
    outcome.declined += fmt::format("; {} on line {} is a letter to bash", first->lookalike.description(),
                                    first->where.line());
  }
}

Outcome read_within_limits(const Code& code, const ReadOptions& options, Sources& sources) {
  const SourceFile& file = code.file;
  Budget budget(file);
  Library library(code, *options.files, sources, budget, {});
  Outcome outcome = read_launches(library, options, budget);
  judge_pasted_syntax(code, library, {}, options, sources, outcome);
  if (const Location line_end = library.first_carriage_return()) {
    // Whether bash misses a launch, or a line that a lone carriage return hides, shows only with the line ends mended.
    bool is_mended = outcome.launches.empty() || outcome.launches.front().is_unreadable;
    const std::vector<Launch> written_tools = std::exchange(outcome.tools, {});
    if (is_mended || is_lone_line_end(line_end.file->text, line_end.offset)) {
      Library mended(code, *options.files, sources, budget, {.line_ends = true});
      Outcome meant = read_launches(mended, options, budget);
      judge_pasted_syntax(code, mended, {.line_ends = true}, options, sources, meant);
      is_mended = is_mended || !loss_by_pasting(outcome.launches, meant.launches).empty();
      if (is_mended) {
        outcome = std::move(meant);
      }
    }
    if (outcome.launches.empty()) {
      blame_line_ends(line_end, !loss_by_pasting(written_tools, outcome.tools).empty(), outcome.tools);
    } else {
      blame_line_ends(line_end, is_mended, outcome.launches);
    }
  }
  const auto origin = outcome.launches.empty() ? nullptr : std::make_shared<ScriptOrigin>(ScriptOrigin{code, options});
  for (Launch& launch : outcome.launches) {
    launch.script = origin;
  }
  outcome.work_bytes = budget.work_bytes();
  return outcome;
}

}  // namespace

Outcome read_script(const SourceFile& file, const ReadOptions& options, Sources& sources) {
  return read_code({file, Text::verbatim(file.span(0, file.text.size()))}, options, sources);
}

Outcome read_code(const Code& code, const ReadOptions& options, Sources& sources) {
  try {
    return read_within_limits(code, options, sources);
  } catch (const LimitPassed& refusal) {
    // An installer or a test driver must not fail the check of the tree that it lies in.
    if (has_trace_of_training(code.text.bytes())) {
      throw;
    }
    return {.declined = "it shows no sign of a training launch, and " + refusal.reason()};
  }
}

}  // namespace trainplan::shell
