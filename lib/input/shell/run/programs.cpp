#include "input/shell/run/programs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/run/child_process.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/script_files.hpp"
#include "input/shell/run/text_tools.hpp"

namespace trainplan::shell {
namespace {

/// These print nothing that a script reads, and are taken to succeed.
constexpr std::string_view k_chores =
  "mkdir rm cp mv ln touch chmod chown sleep sync ulimit umask trap wait alias unalias hash disown";
/// These are run for their answer, and start no job whatever their arguments say.
constexpr std::string_view k_questions =
  "egrep fgrep pgrep pkill killall kill ps which type ls find stat cmp diff ping nvidia-smi npu-smi lspci";
constexpr std::string_view k_one_word_printers =
  "date hostname nproc whoami id uname arch mktemp uuidgen wc dirname basename realpath readlink expr bc";

void record_call(Shell& shell, const Command& command, std::span<const Field> fields) {
  ++shell.outside_calls;
  if (shell.is_muted) {
    return;
  }
  Call call{.fields = shell.wrapper,
            .wrapper_size = shell.wrapper.size(),
            .script = shell.script,
            .command = &command,
            .batch_script = shell.batch_script,
            .way = current_way(shell),
            .stop = shell.state.stop,
            .elsewhere = shell.elsewhere,
            .follows_directly = std::exchange(shell.commands_since_call, 0) == 1};
  if (shell.find("PWD") != nullptr) {
    const Text folder = shell.value_of("PWD", {});
    const bool is_last_target = folder.source() == shell.last_entered.source();
    call.entered_folder = folder.unknown() == nullptr ? folder.value()
                          : is_last_target            ? shell.last_entered.value()
                                                      : "";
    shell.budget.spend(call.entered_folder.size());
  }
  for (const Field& field : call.fields) {
    shell.budget.spend(sizeof(Field) + field.text.weight());
  }
  call.fields.insert(call.fields.end(), fields.begin(), fields.end());
  shell.budget.spend(sizeof(Call) + call.way.size() * sizeof(Branch) +
                     shell.trace.slots.size() * Budget::k_node_bytes / 4);
  for (const auto& [name, slot] : shell.trace.slots) {
    const Variable* variable = slot < shell.state.variables.size() ? shell.state.variables[slot].get() : nullptr;
    if (variable != nullptr && variable->is_exported && !variable->is_array && !variable->items.empty()) {
      shell.budget.spend(variable->weight() + name.size());
      call.env.emplace_back(name, variable->items.front().field.text);
    }
  }
  shell.trace.calls.push_back(std::move(call));
}

void note_deeds(const Shell& shell, const Use& use) {
  const bool only_prints = is_text_tool(use.name) || is_one_of(use.name, k_one_word_printers) || use.name == "cat";
  if (!only_prints || !shell.is_captured || use.name == "xargs") {
    shell.note(&Footprint::acts_outside);
  }
  if (is_one_of(use.name, "ulimit umask trap alias unalias")) {
    shell.note(&Footprint::changes_shell);
  } else if (is_one_of(use.name, "conda mamba micromamba module ml spack pyenv deactivate")) {
    shell.note(&Footprint::runs_toolkit);
  }
}

/// Gives nothing if what they copy is unknown.
std::optional<Status> run_cat_or_tee(Shell& shell, const Use& use) {
  const bool names_file = use.name == "cat" && !use.written.empty();
  const auto text = !names_file               ? take_input(shell)
                    : use.written.size() == 1 ? read_script_file(shell, use.written.front().text)
                                              : std::nullopt;
  if (!text) {
    return std::nullopt;
  }
  const bool is_append = !use.written.empty() && use.written.front().is("-a");
  for (const Field& file : names_file ? std::span<const Field>() : use.written) {
    if (is_script_name(file.text.bytes())) {
      write_file(shell, file.text, *text, is_append);
    }
  }
  shell.print(*text);
  return text->unknown() == nullptr ? Status{} : Status{.code = std::nullopt, .is_success_expected = true};
}

/// A program that is not known may submit the script that it is given.
void note_handed_scripts(Shell& shell, const Use& use) {
  // A shell that hands nothing over only checks the syntax.
  if (shell.written_files.empty() || is_one_of(use.name, "bash sh dos2unix git less more rsync scp shellcheck tar")) {
    return;
  }
  for (const Field& argument : use.written) {
    const Text* written = written_text(shell, argument.text);
    if (written != nullptr && is_script_name(argument.text.bytes()) && mentions_training(written->bytes())) {
      shell.trace.unfollowed.push_back({argument.word, "it is not known what this program does with the script"});
    }
  }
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

Status run_program(Shell& shell, const Use& use, std::span<const Field> fields) {
  note_changed_files(shell, use.name, use.written);
  note_deeds(shell, use);
  if (is_one_of(use.name, k_chores)) {
    shell.outside_calls += use.name == "sleep" ? 1 : 0;
    return shell.is_for_any_node() ? Status{.code = std::nullopt, .is_success_expected = true} : Status{};
  }
  // With a command to run, xargs may start a job.
  if (is_text_tool(use.name) && (use.name != "xargs" || use.written.size() <= 2)) {
    return run_tool(shell, use);
  }
  const bool is_copier = use.name == "tee" || use.name == "cat";
  if (const auto status = is_copier ? run_cat_or_tee(shell, use) : std::nullopt) {
    return *status;
  }
  const bool is_question = is_one_of(use.name, k_questions);
  const bool may_start_job = !is_question && !is_copier && !is_one_of(use.name, k_one_word_printers);
  auto handover = may_start_job ? read_handover(fields) : std::nullopt;
  if (!handover && may_start_job) {
    note_handed_scripts(shell, use);
  } else if (handover && run_child_process(shell, use, std::move(*handover))) {
    return shell.state.status;
  }
  print_unknown_output(shell, use, nullptr);
  if (may_start_job) {
    record_call(shell, use.command, fields);
  }
  return {.code = std::nullopt, .is_success_expected = !is_question};
}

}  // namespace trainplan::shell
