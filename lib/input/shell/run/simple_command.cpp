#include "input/shell/run/simple_command.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/builtins.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/functions.hpp"
#include "input/shell/run/programs.hpp"
#include "input/shell/run/redirections.hpp"

namespace trainplan::shell {
namespace {

void dispatch(Shell& shell, const Command& command, std::span<Field> fields) {
  const auto is_lost = [](const Field& field) { return field.count == Field::Count::none; };
  bool allows_function = true;
  bool replaces_shell = false;
  auto name = std::ranges::find_if_not(fields, is_lost);
  while (is_one_of(name->text.bytes(), "exec command builtin")) {
    const auto next = std::find_if_not(name + 1, fields.end(), is_lost);
    if (next == fields.end()) {
      break;
    }
    if (name->is("command") && looks_like_flag(next->text.bytes())) {
      shell.print(shell.opaque("$(command)", Unknown::Kind::block, name->place()));
      shell.state.status = Status::unknown();
      return;
    }
    replaces_shell |= name->is("exec");
    allows_function = false;
    name = next;
  }
  const std::span<const Field> written(name + 1, fields.end());
  Fields present;
  if (std::ranges::any_of(written, is_lost)) {
    std::ranges::remove_copy_if(written, std::back_inserter(present), is_lost);
  }
  const std::string path = name->text.value();
  const bool is_system_program = path.starts_with("/bin/") || path.starts_with("/usr/bin/");
  const Use use{command, is_system_program ? file_name_of(path) : path, shell.script->place(command.span),
                std::ranges::any_of(written, is_lost) ? present : written, written};
  const Functions& functions = *shell.state.functions;
  if (name->text.unknown() != nullptr && !functions.empty() && !contains(path, "/")) {
    shell.note(&Footprint::runs_unread_code);
  }
  if (const auto function = functions.find(path); allows_function && function != functions.end()) {
    call_function(shell, std::vector(function->second), use);
  } else if (const Builtin builtin = find_builtin(use.name)) {
    shell.state.status = builtin(shell, use);
  } else {
    shell.state.status = run_program(shell, use, fields.subspan(allows_function ? 0 : name - fields.begin()));
  }
  if (replaces_shell) {
    jump(shell, Landing::Kind::shell);
  }
}

bool has_substitution(const Assignment& assignment) {
  return std::ranges::any_of(assignment.value.parts, [](const Part& part) {
    return part.kind == Part::Kind::command || part.kind == Part::Kind::backquotes;
  });
}

}  // namespace

void run_simple_command(Shell& shell, const Command& command) {
  Fields fields = expand_fields(shell, command.words);
  if (std::ranges::all_of(fields, [](const Field& field) { return field.count == Field::Count::none; })) {
    for (const Assignment& assignment : command.assignments) {
      run_assignment(shell, assignment);
      ++shell.commands_since_call;
    }
    for (const Field& field : fields) {
      shell.assume_empty(field.text);
    }
    if (command.words.empty() && command.assignments.empty()) {
      run_redirected(shell, command, [] {});
      // This is $(<file).
      shell.print(shell.opaque("$(<...)", Unknown::Kind::block, shell.script->place(command.span)));
    }
    if (std::ranges::none_of(command.assignments, has_substitution)) {
      shell.state.status = {};
    }
    return;
  }
  ++shell.commands_since_call;
  run_redirected(shell, command, [&] {
    Hidden hidden;
    for (const Assignment& assignment : command.assignments) {
      Text value = assignment.is_append ? shell.value_of(assignment.name, {}) : Text();
      value.append(expand_text(shell, assignment.value));
      shell.hide(assignment.name, hidden);
      shell.assign(assignment.name, std::move(value));
      shell.change(assignment.name).is_exported = true;
    }
    dispatch(shell, command, fields);
    shell.restore(hidden);
  });
}

}  // namespace trainplan::shell
