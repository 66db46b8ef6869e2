#include "input/shell/run/functions.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/programs.hpp"

namespace trainplan::shell {
namespace {

/// Whether the function has called itself often enough, on a test that only a run would settle: it asks or tries again.
bool recurs_in_doubt(Shell& shell, const Command* body) {
  constexpr std::ptrdiff_t k_calls_followed = 8;
  constexpr std::ptrdiff_t k_calls_followed_when_low = 2;
  const auto first = std::ranges::find(shell.frames, body, &Frame::body);
  if (std::ranges::count(first, shell.frames.end(), body, &Frame::body) <
      (shell.budget.is_running_low() ? k_calls_followed_when_low : k_calls_followed)) {
    return false;
  }
  const auto may_have_left = [](const Landing& landing) { return landing.state.is_live; };
  return shell.doubt.test != first->doubt ||
         std::ranges::any_of(std::span(shell.landings).subspan(first->landings), may_have_left);
}

}  // namespace

void call_function(Shell& shell, std::span<const Function> candidates, const Use& use) {
  if (candidates.size() > 1) {
    const auto level = shell.nest();
    run_either(
      shell, {use.place}, [&] { call_function(shell, candidates.first(1), use); },
      [&] { call_function(shell, candidates.subspan(1), use); });
    return;
  }
  const Command* body = candidates.front().body;
  if (recurs_in_doubt(shell, body)) {
    print_unknown_output(shell, use, nullptr);
    shell.state.status = {.code = std::nullopt, .is_success_expected = true};
    return;
  }
  shell.note_name(use.name);
  const bool passes_own_arguments = shell.find("@")->is_inherited &&
                                    contains(shell.script->view(use.command.words.back().span), "$@");
  Hidden locals;
  const Override own_locals(shell.locals, &locals);
  const Override script(shell.script, candidates.front().script);
  shell.hide("@", locals);
  shell.assign_array("@", {use.written.begin(), use.written.end()});
  shell.change("@").is_inherited = passes_own_arguments;
  shell.frames.push_back({body, shell.doubt.test, shell.landings.size()});
  run_with_landing(shell, Landing::Kind::call, [&] { run_command(shell, *body); });
  shell.frames.pop_back();
  shell.restore(locals);
}

}  // namespace trainplan::shell
