#include "input/shell/run/simple_command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/builtins.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/fan_out.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/text_tools.hpp"

namespace trainplan::shell {
namespace {

/// These print nothing that a script reads, and are taken to succeed.
constexpr std::string_view k_chores =
  "mkdir rm cp mv ln touch chmod chown sleep sync ulimit umask shopt trap wait alias unalias hash disown";
/// These are run for their answer, and start no job whatever their arguments say.
constexpr std::string_view k_questions =
  "egrep fgrep pgrep pkill killall kill ps which type ls find stat cmp diff ping nvidia-smi npu-smi lspci";
constexpr std::string_view k_one_word_printers =
  "date hostname nproc whoami id uname arch mktemp uuidgen wc dirname basename realpath readlink expr bc";

Text document_text(Shell& shell, const HereDocument& document) {
  Text body;
  const std::string_view bytes = shell.script->view({0, document.body.end});
  for (std::size_t begin = document.body.begin; begin < bytes.size();) {
    begin = document.strips_tabs ? std::min(bytes.find_first_not_of('\t', begin), bytes.size()) : begin;
    const std::size_t end = document.strips_tabs ? std::min(bytes.find('\n', begin), bytes.size() - 1) + 1
                                                 : bytes.size();
    shell.budget.spend(Budget::k_node_bytes + end - begin);
    body.append(shell.script->code, begin, end);
    begin = end;
  }
  if (document.is_quoted) {
    return body;
  }
  shell.budget.spend(sizeof(Script) + body.weight());
  Script& script = shell.trace.strings.emplace_back(std::move(body));
  const WordNode word = parse_document(script, shell.budget);
  const Override<const Script*> current(shell.script, &script);
  return script.error ? shell.opaque("a here-document", Unknown::Kind::block, script.code.place())
                      : expand_text(shell, word);
}

void print_unknown_output(Shell& shell, const Use& use, const Unknown* cause) {
  if (!shell.is_captured) {
    return;
  }
  const auto kind = is_one_of(use.name, k_one_word_printers) ? Unknown::Kind::word : Unknown::Kind::block;
  const std::string shown = fmt::format("$({})", is_variable_name(replace_all(use.name, "-", "_")) ? use.name : "...");
  shell.print(cause != nullptr ? shell.derive(*cause, kind, use.place) : shell.opaque(shown, kind, use.place));
  shell.print(Text("\n", use.place));
}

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
  const bool passes_own_arguments = shell.change("@").is_inherited &&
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

/// Runs the code of `ssh HOST CODE`, or of `bash -c CODE` or `bash <<EOF` wherever in the command it stands.
bool run_child_shell(Shell& shell, std::span<const Field> fields) {
  auto child = std::ranges::find_if(fields, [](const Field& field) {
    return field.text.bytes().ends_with("sh") && is_one_of(file_name_of(field.text.bytes()), "bash sh zsh");
  });
  bool has_code = false;
  if (child == fields.end()) {
    if (fields.size() < 3 || !is_one_of(fields.front().text.bytes(), "ssh pdsh") ||
        !contains(fields.back().text.bytes(), " ")) {
      return false;
    }
    child = fields.end() - 2;
    has_code = true;
  }
  auto next = child + 1;
  for (; next != fields.end() && (looks_like_flag(next->text.bytes()) || next->is("pipefail")); ++next) {
    has_code |= !next->text.bytes().starts_with("--") && contains(next->text.bytes(), "c");
  }
  std::optional<Text> code = next == fields.end() ? take_input(shell)
                             : has_code           ? std::optional(next->text)
                                                  : std::nullopt;
  if (!code) {
    return false;
  }
  Fields wrapper = shell.wrapper;
  wrapper.insert(wrapper.end(), fields.begin(), child);
  for (const Field& field : wrapper) {
    shell.budget.spend(sizeof(Field) + field.text.weight());
  }
  const Override wrapped(shell.wrapper, std::move(wrapper));
  const Override<Hidden*> no_function(shell.locals, nullptr);
  run_in_subshell(shell, [&] {
    shell.budget.spend(shell.trace.slots.size() * Budget::k_node_bytes / 4);
    for (const auto& [name, slot] : shell.trace.slots) {
      const Variable* variable = shell.find(name);
      if (variable != nullptr && (!variable->is_exported || variable->is_array) && !name.starts_with("SLURM_") &&
          !is_one_of(name, "0 PWD")) {
        shell.state.variables[slot].reset();
      }
    }
    // The first word after the code is $0.
    shell.assign_array("@", {next + std::min<std::ptrdiff_t>(2, fields.end() - next), fields.end()});
    run_string(shell, std::move(*code));
  });
  return true;
}

void record_call(Shell& shell, const Command& command, std::span<Field> fields) {
  ++shell.outside_events;
  if (shell.is_muted) {
    return;
  }
  Call call{.fields = shell.wrapper,
            .wrapper_size = shell.wrapper.size(),
            .script = shell.script,
            .command = &command,
            .condition = open_condition(shell),
            .follows_directly = std::exchange(shell.commands_since_call, 0) == 1};
  for (const Field& field : call.fields) {
    shell.budget.spend(sizeof(Field) + field.text.weight());
  }
  call.fields.insert(call.fields.end(), std::make_move_iterator(fields.begin()), std::make_move_iterator(fields.end()));
  shell.budget.spend(sizeof(Call) + shell.trace.slots.size() * Budget::k_node_bytes / 4);
  for (const auto& [name, slot] : shell.trace.slots) {
    const Variable* variable = slot < shell.state.variables.size() ? shell.state.variables[slot].get() : nullptr;
    if (variable != nullptr && variable->is_exported && !variable->is_array && !variable->items.empty()) {
      shell.budget.spend(variable->weight() + name.size());
      call.env.emplace_back(name, variable->items.front().field.text);
    }
  }
  shell.trace.calls.push_back(std::move(call));
}

Status run_tool(Shell& shell, const Use& use) {
  const Unknown* cause = nullptr;
  const auto known = [&](const Text& text) {
    cause = cause != nullptr ? cause : text.cause();
    return text.value();
  };
  std::vector<std::string> arguments;
  for (const Field& argument : use.written) {
    arguments.push_back(known(argument.text));
  }
  const bool is_filter = !is_one_of(use.name, "basename dirname expr readlink realpath seq");
  const auto input = is_filter ? take_input(shell) : std::nullopt;
  const auto bytes = input ? std::optional(known(*input)) : std::nullopt;
  const auto output = cause == nullptr ? run_text_tool(shell, use.name, arguments, bytes) : std::nullopt;
  if (!output) {
    print_unknown_output(shell, use, cause);
    return {.code = std::nullopt, .cause = cause, .is_success_expected = use.name != "grep"};
  }
  const auto has_option = [&](std::string_view letter) {
    return std::ranges::any_of(
      arguments, [&](const std::string& word) { return looks_like_flag(word) && contains(word, letter); });
  };
  if (use.name != "grep" || !has_option("q")) {
    shell.print(Text(*output, use.place));
  }
  const bool is_count = use.name == "expr" || (use.name == "grep" && has_option("c"));
  return Status::of(is_count ? *output != "0\n" : use.name != "grep" || !output->empty());
}

Status run_program(Shell& shell, const Use& use, std::span<Field> fields) {
  if (is_one_of(use.name, k_chores)) {
    shell.outside_events += use.name == "sleep" ? 1 : 0;
    return {};
  }
  // With a command to run, xargs may start a job.
  if (is_text_tool(use.name) && (use.name != "xargs" || use.written.size() <= 2)) {
    return run_tool(shell, use);
  }
  if (use.name == "tee" || use.name == "cat") {
    if (const auto input = use.name == "tee" || use.written.empty() ? take_input(shell) : std::nullopt) {
      shell.print(*input);
      return input->unknown() == nullptr ? Status{} : Status{.code = std::nullopt, .is_success_expected = true};
    }
  }
  const bool is_question = is_one_of(use.name, k_questions);
  auto rewritten = with_fan_out_unknowns(shell, fields);
  fields = rewritten ? *rewritten : fields;
  if (!is_question && run_child_shell(shell, fields)) {
    return shell.state.status;
  }
  print_unknown_output(shell, use, nullptr);
  if (!is_question && !is_one_of(use.name, k_one_word_printers) && !is_one_of(use.name, "tee cat")) {
    record_call(shell, use.command, fields);
  }
  return {.code = std::nullopt, .is_success_expected = !is_question};
}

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

Redirected::Redirected(Shell& shell, const Command& command)
    : m_input(shell.input, shell.input), m_is_captured(shell.is_captured, shell.is_captured) {
  for (const Redirection& redirection : command.redirections) {
    const std::vector<Part>& parts = redirection.target.parts;
    Text text;
    if (redirection.kind == Redirection::Kind::here_document) {
      text = document_text(shell, *redirection.document);
    } else if (redirection.kind == Redirection::Kind::here_string) {
      text = expand_text(shell, redirection.target);
      text.append("\n");
    } else if (redirection.kind != Redirection::Kind::input) {
      shell.is_captured &= redirection.kind != Redirection::Kind::output;
      continue;
    } else if (parts.size() == 1 && parts.front().kind == Part::Kind::process) {
      text = capture(shell, [&] { run_command(shell, *parts.front().expansion->body); });
    } else {
      shell.input = nullptr;
      continue;
    }
    m_stream = {std::move(text), 0, open_condition(shell)};
    shell.input = &m_stream;
  }
}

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
      // This is $(<file).
      shell.print(shell.opaque("$(<...)", Unknown::Kind::block, shell.script->place(command.span)));
    }
    if (std::ranges::none_of(command.assignments, has_substitution)) {
      shell.state.status = {};
    }
    return;
  }
  ++shell.commands_since_call;
  const Redirected redirected(shell, command);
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
}

}  // namespace trainplan::shell
