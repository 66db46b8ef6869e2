#include "input/shell/run/redirections.hpp"

#include <algorithm>
#include <optional>

#include "base/ascii.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/script_files.hpp"

namespace trainplan::shell {
namespace {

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

/// Nothing if it is unknown.
std::optional<Text> redirected_input(Shell& shell, const Redirection& redirection) {
  if (redirection.kind == Redirection::Kind::here_document) {
    return document_text(shell, *redirection.document);
  }
  const std::vector<Part>& parts = redirection.target.parts;
  if (parts.size() == 1 && parts.front().kind == Part::Kind::process) {
    const Override<Watcher*> unwatched(shell.watcher, nullptr);
    return capture(shell, [&] { run_command(shell, *parts.front().expansion->body); });
  }
  Text word = expand_text(shell, redirection.target);
  if (redirection.kind == Redirection::Kind::input) {
    return read_script_file(shell, word);
  }
  word.append("\n");
  return word;
}

}  // namespace

void run_redirected(Shell& shell, const Command& command, const std::function<void()>& body) {
  const Override input(shell.input, shell.input);
  Stream stream;
  const Redirection* output = nullptr;
  for (const Redirection& redirection : command.redirections) {
    if (const std::string_view target = shell.script->view(redirection.target.span);
        (redirection.is_output() || redirection.kind == Redirection::Kind::other) && target != "/dev/null" &&
        !is_digits(target)) {
      shell.note(&Footprint::acts_outside);
    }
    if (redirection.is_output()) {
      output = &redirection;
    } else if (redirection.kind != Redirection::Kind::other) {
      std::optional<Text> text = redirected_input(shell, redirection);
      shell.input = text ? &stream : nullptr;
      stream = {std::move(text).value_or(Text()), 0, open_condition(shell)};
    }
  }
  if (output == nullptr) {
    body();
    return;
  }
  // A file matters only if it may be run later, and a log must not be copied line after line.
  const Text path = output->kind == Redirection::Kind::duplicate ? Text() : expand_text(shell, output->target);
  const bool is_kept = !path.empty() && !path.bytes().starts_with("/dev/") && !path.bytes().ends_with(".log");
  Text printed = std::exchange(shell.state.output, {});
  {
    const Override captured(shell.is_captured, is_kept);
    body();
  }
  const Text written = std::exchange(shell.state.output, std::move(printed));
  if (is_kept) {
    write_file(shell, path, written, output->kind == Redirection::Kind::append);
  }
}

}  // namespace trainplan::shell
