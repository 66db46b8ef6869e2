#include "input/shell/run/programs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/child_shell.hpp"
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

/// Runs the code that the command hands to another shell, if it does.
bool run_child_shell(Shell& shell, std::span<const Field> fields) {
  std::optional<ChildShell> child = find_child_shell(shell, fields);
  if (!child) {
    return false;
  }
  Fields wrapper = shell.wrapper;
  wrapper.insert(wrapper.end(), child->wrapper.begin(), child->wrapper.end());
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
    shell.assign_array("@", {child->arguments.begin(), child->arguments.end()});
    run_string(shell, std::move(child->code));
  });
  return true;
}

void record_call(Shell& shell, const Command& command, std::span<Field> fields) {
  ++shell.outside_calls;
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

}  // namespace

void print_unknown_output(Shell& shell, const Use& use, const Unknown* cause) {
  if (!shell.is_captured) {
    return;
  }
  const auto kind = is_one_of(use.name, k_one_word_printers) ? Unknown::Kind::word : Unknown::Kind::block;
  const std::string shown = fmt::format("$({})", is_variable_name(replace_all(use.name, "-", "_")) ? use.name : "...");
  shell.print(cause != nullptr ? shell.derive(*cause, kind, use.place) : shell.opaque(shown, kind, use.place));
  shell.print(Text("\n", use.place));
}

Status run_program(Shell& shell, const Use& use, std::span<Field> fields) {
  if (is_one_of(use.name, k_chores)) {
    shell.outside_calls += use.name == "sleep" ? 1 : 0;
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

}  // namespace trainplan::shell
