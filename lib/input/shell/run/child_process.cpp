#include "input/shell/run/child_process.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/run/fan_out.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/printing.hpp"
#include "input/shell/run/programs.hpp"
#include "input/shell/run/script_files.hpp"
#include "input/shell/run/unread_code.hpp"

namespace trainplan::shell {
namespace {

/// A script may start itself once more, in another role or as the next job.
constexpr std::ptrdiff_t k_most_runs_at_once = 2;

bool is_variable_kept(std::string_view name, const Variable& variable, const Handover& handover) {
  if (is_one_of(name, "0 @")) {
    return true;
  }
  if (name == "PWD" || name.starts_with("SLURM_")) {
    return handover.passes_variables;
  }
  const auto names_it = [&](const Text& listed) { return listed.bytes() == name; };
  return variable.is_exported && !variable.is_array && std::ranges::count(handover.unset, name) == 0 &&
         (handover.passes_variables || std::ranges::any_of(handover.variables, names_it));
}

void hand_over_variables(Shell& shell, const Handover& handover) {
  shell.budget.spend(shell.trace.slots.size() * (Budget::k_node_bytes / 4 + handover.variables.size()));
  for (const auto& [name, slot] : shell.trace.slots) {
    if (const Variable* variable = shell.find(name);
        variable != nullptr && !is_variable_kept(name, *variable, handover)) {
      shell.state.variables[slot].reset();
    }
  }
  if (handover.unread_variables) {
    forget_variables(shell, handover.unread_variables);
  }
  for (const Text& variable : handover.variables) {
    const std::size_t equals = variable.bytes().find('=');
    if (const std::string_view name = variable.bytes().substr(0, equals);
        equals != std::string_view::npos && is_variable_name(name)) {
      shell.change(name) = {.is_exported = true};
      shell.assign(name, variable.slice(equals + 1));
    }
  }
}

/// Null if there is no code to be had.
const Script* find_code(Shell& shell, const Use& use, const Handover& handover) {
  if (handover.form == Handover::Form::file) {
    const Library::Sourced found = find_script(shell, handover.subject, Library::Use::started);
    const Text* written = written_text(shell, handover.subject);
    const bool is_for_training = is_named_for_training(handover.subject.shown()) ||
                                 mentions_training(join_fields(handover.rest).bytes()) ||
                                 (written != nullptr && mentions_training(written->bytes()));
    // A whole launch among its arguments is checked as it stands.
    if (!found.fault.empty() && !starts_training(handover.rest) && !shell.is_muted) {
      const Location place = handover.subject.place();
      const Label label{place ? place : use.place, fmt::format("its script cannot be read ({})", found.fault)};
      if (is_for_training) {
        shell.trace.unfollowed.push_back(label);
      } else if (!shell.trace.unread_script.where && (written != nullptr || handover.subject.cause() != nullptr)) {
        shell.trace.unread_script = label;
      }
    }
    return found.script;
  }
  std::optional<Text> code = handover.form == Handover::Form::input    ? take_input(shell)
                             : handover.form == Handover::Form::joined ? join_fields(handover.rest)
                                                                       : handover.subject;
  return code ? &parse_string(shell, std::move(*code)) : nullptr;
}

void run_new_shell(Shell& shell, const Script& script, const Handover& handover) {
  const Override<Hidden*> no_function(shell.locals, nullptr);
  const Override<Watcher*> unwatched(shell.watcher, nullptr);
  const Override not_tested(shell.is_tested, false);
  const Override file(shell.file, script.file != nullptr ? script.file : shell.file);
  const bool is_submitted = handover.wrapper->starter == Starter::sbatch;
  const Override batch(shell.batch_script, is_submitted ? &script : shell.batch_script);
  shell.state.options = {};
  set_shell_options(shell, handover.shell_options);
  shell.assign("IFS", Text(" \t\n", {}));
  shell.assign("OPTIND", Text("1", {}));
  shell.assign_array("@", handover.form == Handover::Form::joined ? Fields() : handover.rest);
  if (handover.form == Handover::Form::file) {
    shell.assign("0", script.file != nullptr ? Text(script.file->path, {}) : handover.subject);
  }
  if (is_submitted) {
    set_batch_variables(shell);
  }
  shell.started_scripts.push_back(&script);
  shell.state.status = {};
  run_script(shell, script);
  shell.started_scripts.pop_back();
}

bool has_training_call(std::span<const Call> calls) {
  return std::ranges::any_of(calls, [](const Call& call) { return starts_training(call.fields); });
}

/// The faults and inputs of an installer or a data script are nothing to the launches of the script that calls it.
void run_called_script(Shell& shell, const Script& script, const Handover& handover) {
  Trace& trace = shell.trace;
  const std::size_t calls = trace.calls.size();
  const std::size_t scripts = trace.scripts.size();
  const std::size_t unread_files = trace.unread_files.size();
  const std::size_t defaults = trace.defaults.size();
  const std::size_t assumed = trace.assumed.size();
  const Budget::Level level(shell.budget, shell.source_depth, limits::k_include_depth, "called scripts");
  run_new_shell(shell, script, handover);
  if (!has_training_call(std::span(trace.calls).subspan(calls)) && !mentions_training(script.code.bytes())) {
    trace.scripts.resize(scripts);
    trace.unread_files.resize(unread_files);
    trace.defaults.resize(defaults);
    trace.assumed.resize(assumed);
  }
}

}  // namespace

bool run_child_process(Shell& shell, const Use& use, Handover handover) {
  add_fan_out_unknowns(shell, handover);
  const bool is_plain = handover.form == Handover::Form::words;
  const Script* script = is_plain ? nullptr : find_code(shell, use, handover);
  if (!is_plain && (script == nullptr || std::ranges::count(shell.started_scripts, script) == k_most_runs_at_once)) {
    return false;
  }
  Fields front = shell.wrapper;
  front.insert(front.end(), handover.front.begin(), handover.front.end());
  for (const Fields* fields : {&front, &handover.rest}) {
    for (const Field& field : *fields) {
      shell.budget.spend(sizeof(Field) + field.text.weight());
    }
  }
  const auto level = shell.nest();
  const Wrapper& wrapper = *handover.wrapper;
  const bool is_file = handover.form == Handover::Form::file;
  const std::size_t calls = shell.trace.calls.size();
  const Override wrapped(shell.wrapper, std::move(front));
  const Override elsewhere(shell.elsewhere, shell.elsewhere.empty() ? wrapper.elsewhere : shell.elsewhere);
  // What a script's other commands would print is not worth following.
  const bool is_transparent = wrapper.is_transparent && !is_file;
  {
    const Override captured(shell.is_captured, shell.is_captured && is_transparent);
    run_in_subshell(shell, [&] {
      hand_over_variables(shell, handover);
      if (is_plain) {
        const Fields& words = handover.rest;
        const std::span<const Field> arguments = std::span(words).subspan(1);
        const Use inner{use.command, file_name_of(words.front().text.bytes()), use.place, arguments, arguments};
        shell.state.status = run_program(shell, inner, words);
      } else if (is_file) {
        run_called_script(shell, *script, handover);
      } else {
        run_new_shell(shell, *script, handover);
      }
    });
  }
  if (!is_transparent) {
    print_unknown_output(shell, use, nullptr);
    shell.state.status = {.code = std::nullopt, .is_success_expected = true};
  }
  // A script that is given a whole launch as its arguments may start it in a way that cannot be seen.
  return !is_file || has_training_call(std::span(shell.trace.calls).subspan(calls));
}

}  // namespace trainplan::shell
