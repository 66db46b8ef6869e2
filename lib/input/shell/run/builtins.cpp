#include "input/shell/run/builtins.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/conditions.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/printing.hpp"
#include "input/shell/run/script_files.hpp"
#include "input/shell/run/text_tools.hpp"
#include "input/shell/run/unread_code.hpp"

namespace trainplan::shell {
namespace {

/// The first argument as a number: `otherwise` if there is none, and nothing if it is unknown or no number.
std::optional<std::int64_t> count_argument(const Use& use, std::optional<std::int64_t> otherwise) {
  return use.arguments.empty() ? otherwise : parse_python_int(use.arguments.front().text.value());
}

Status run_true(Shell& /*shell*/, const Use& use) {
  return Status::of(use.name != "false");
}

Status run_echo(Shell& shell, const Use& use) {
  if (shell.is_captured) {
    // An unset variable stays in sight where it is all there is, or where it stands among flags.
    const bool has_flags = std::ranges::any_of(use.arguments,
                                               [](const Field& field) { return field.text.bytes().starts_with("--"); });
    shell.print(echo_output(has_flags || use.written.size() == 1 ? use.written : use.arguments));
  }
  return {};
}

Status run_printf(Shell& shell, const Use& use) {
  const bool assigns = use.arguments.size() > 2 && use.arguments.front().is("-v");
  auto arguments = use.arguments.subspan(assigns ? 2 : 0);
  arguments = arguments.subspan(!arguments.empty() && arguments.front().is("--") ? 1 : 0);
  if (assigns) {
    const Text& target = use.arguments[1].text;
    const std::size_t open = std::min(target.bytes().find('['), target.size());
    shell.assign_item(target.bytes().substr(0, open), target.slice(open + 1, target.size() - 1),
                      printf_output(shell, arguments, use.place));
  } else if (shell.is_captured) {
    shell.print(printf_output(shell, arguments, use.place));
  }
  return {};
}

Status run_brackets(Shell& shell, const Use& use) {
  if (use.name == "[" && (use.written.empty() || !use.written.back().is("]"))) {
    return {2};
  }
  return run_test(shell, use.written.first(use.written.size() - (use.name == "[" ? 1 : 0)));
}

Status run_let(Shell& shell, const Use& use) {
  Status status = Status::of(false);
  for (const Field& argument : use.arguments) {
    status = status_of(evaluate(shell, argument.text, Unset::zero));
  }
  return status;
}

/// For code that is not to be had.
void note_unread_code(Shell& shell, const Use& use) {
  if (is_toolkit_hook(shell.script->view(use.command.span))) {
    shell.note(&Footprint::runs_toolkit);
  } else {
    forget_variables(shell, use.place);
  }
}

Status run_eval(Shell& shell, const Use& use) {
  Text code = join_fields(use.written);
  if (may_assign_anything(code)) {
    note_unread_code(shell, use);
  } else if (code.unknown() != nullptr) {
    shell.note(&Footprint::runs_unread_code);
  }
  run_string(shell, std::move(code));
  return shell.state.status;
}

Status run_source(Shell& shell, const Use& use) {
  if (use.written.empty()) {
    return {2};
  }
  const Text& path = use.written.front().text;
  if (path.shown() == "<(...)") {
    note_unread_code(shell, use);
    return {};
  }
  const bool is_toolkit = is_toolkit_setup(path.bytes());
  // What is installed on this machine says nothing of the job's.
  const bool is_installed = is_toolkit && is_one_of(path.bytes().substr(0, 5), "/usr/ /opt/ /etc/");
  const Library::Sourced sourced = is_installed ? Library::Sourced{} : find_script(shell, path, Library::Use::sourced);
  const Script* script = sourced.script;
  if (script == nullptr) {
    shell.note(is_toolkit ? &Footprint::runs_toolkit : &Footprint::runs_unread_code);
    if (!is_toolkit) {
      shell.trace.unread_files.push_back({use.written.front().word, sourced.fault});
    }
    return {};
  }
  const Budget::Level level(shell.budget, shell.source_depth, limits::k_include_depth, "sourced files");
  const Override file(shell.file, script->file != nullptr ? script->file : shell.file);
  Hidden hidden;
  if (use.written.size() > 1) {
    shell.hide("@", hidden);
    shell.assign_array("@", {use.written.begin() + 1, use.written.end()});
  }
  run_with_landing(shell, Landing::Kind::call, [&] { run_script(shell, *script); });
  shell.restore(hidden);
  return shell.state.status;
}

Status run_exit(Shell& shell, const Use& use) {
  if (!use.arguments.empty()) {
    const auto code = count_argument(use, std::nullopt);
    shell.state.status = code ? Status{static_cast<int>(*code & 0xFF)} : Status::unknown();
  }
  if (use.name == "exit") {
    shell.note(&Footprint::acts_outside);
    end_shell(shell, use.place);
  } else {
    jump(shell, Landing::Kind::call);
  }
  return shell.state.status;
}

Status run_break(Shell& shell, const Use& use) {
  shell.state.status = {};
  jump(shell, use.name == "break" ? Landing::Kind::loop_end : Landing::Kind::loop_next,
       count_argument(use, 1).value_or(1));
  return {};
}

Status run_shift(Shell& shell, const Use& use) {
  const auto count = count_argument(use, 1);
  if (!count) {
    shell.forget("@", *shell.opaque("$@", Unknown::Kind::block, use.place).unknown(), use.place);
    return Status::unknown();
  }
  Variable& arguments = shell.change("@");
  shell.budget.spend(arguments.items.size() * sizeof(Item) / 4);
  const Item* open = arguments.first_open_item();
  // Any number of words, less some, is still any number.
  const std::int64_t dropped = open != nullptr ? std::min(*count, open->index) : *count;
  if (dropped < 0 || dropped > arguments.next_index()) {
    if (arguments.is_inherited) {
      shell.assume_empty("1");
    }
    return Status::of(false);
  }
  std::erase_if(arguments.items, [&](const Item& item) { return item.index < dropped; });
  for (Item& item : arguments.items) {
    item.index -= dropped;
  }
  return {};
}

Status run_set(Shell& shell, const Use& use) {
  if (use.written.empty() || !use.written.front().is("--")) {
    shell.note(&Footprint::sets_options);
  }
  if (const auto arguments = set_shell_options(shell, use.written)) {
    shell.assign_array("@", {arguments->begin(), arguments->end()});
  }
  return {};
}

Status run_shopt(Shell& shell, const Use& use) {
  const auto has = [&](std::string_view word) {
    return std::ranges::any_of(use.arguments, [&](const Field& field) { return field.is(word); });
  };
  if (!has("-s") && !has("-u")) {
    return Status::unknown();
  }
  shell.note(&Footprint::sets_options);
  if (has("expand_aliases")) {
    shell.note(&Footprint::runs_unread_code);
  }
  if (has("nocasematch")) {
    shell.state.options.ignores_case = has("-s");
  }
  return {};
}

Status run_cd(Shell& shell, const Use& use) {
  shell.note(&Footprint::changes_shell);
  const Text* target = use.written.empty() || use.name == "popd" ? nullptr : &use.written.back().text;
  const bool is_known = target != nullptr && target->cause() == nullptr && target->bytes() != "-";
  const auto path = is_known ? resolve_path(shell, target->value()) : std::nullopt;
  shell.assign("PWD", path ? Text(*path, use.place) : shell.absent("PWD", use.place));
  shell.last_entered = Text(target != nullptr ? target->shown() : "", shell.value_of("PWD", {}).source());
  // The folders that the script lies in are sure to be there.
  const bool may_fail = shell.is_for_any_node() && !(path && absolute_path(shell.file->path).starts_with(*path + "/"));
  return may_fail ? Status{.code = std::nullopt, .is_success_expected = true} : Status{};
}

Status run_pwd(Shell& shell, const Use& use) {
  shell.print(shell.value_of("PWD", use.place));
  shell.print(Text("\n", use.place));
  return {};
}

constexpr std::pair<std::string_view, Builtin> k_builtins[] = {
  {":", run_true},          {"true", run_true},       {"false", run_true},      {"exec", run_true},
  {"echo", run_echo},       {"printf", run_printf},   {"[", run_brackets},      {"test", run_brackets},
  {"let", run_let},         {"eval", run_eval},       {"source", run_source},   {".", run_source},
  {"exit", run_exit},       {"return", run_exit},     {"break", run_break},     {"continue", run_break},
  {"shift", run_shift},     {"set", run_set},         {"shopt", run_shopt},     {"cd", run_cd},
  {"pushd", run_cd},        {"popd", run_cd},         {"pwd", run_pwd},         {"export", run_declare},
  {"local", run_declare},   {"declare", run_declare}, {"typeset", run_declare}, {"readonly", run_declare},
  {"unset", run_unset},     {"read", run_read},       {"mapfile", run_mapfile}, {"readarray", run_mapfile},
  {"getopts", run_getopts},
};

}  // namespace

Builtin find_builtin(std::string_view name) {
  const auto* found = std::ranges::find(k_builtins, name, &std::pair<std::string_view, Builtin>::first);
  return found != std::end(k_builtins) ? found->second : nullptr;
}

}  // namespace trainplan::shell
