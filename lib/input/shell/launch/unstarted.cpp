#include "input/shell/launch/unstarted.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/run/handover.hpp"
#include "input/shell/syntax/walk.hpp"

namespace trainplan::shell {

constexpr RuleInfo k_script_stops_before_launch{
  .name = "script-stops-before-launch",
  .why =
    "Under `set -e`, bash ends the script at the first command that fails. Arithmetic fails when its value is 0, and "
    "a function fails when its last test does.",
  .upstream = "bash",
  .bad = "set -e\ni=0\n((i++))\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .good = "set -e\ni=0\ni=$((i + 1))\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8\n",
  .example_file = "train.sh",
};

constexpr RuleInfo k_launch_not_followed{
  .name = "launch-not-followed",
  .severity = Severity::warning,
  .why =
    "The script seems to start training through a file that cannot be read, or through a program that trainplan does "
    "not know. That launch is not checked.",
  .upstream = "bash",
  .bad = "submit --command 'torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8'\n",
  .good = "sbatch --wrap 'torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8'\n",
  .example_file = "train.sh",
};

namespace {

/// These take a launch command only as a text to send or to keep.
constexpr std::string_view k_messengers = "echo printf logger mail mailx curl wget git sed awk grep perl pkill pgrep";

/// A launch command as one word of another command.
std::optional<Label> find_quoted_launch(const Call& call) {
  const auto own = std::span(call.fields).subspan(call.wrapper_size);
  const auto quoted = std::ranges::find_if(own, [](const Field& field) {
    // A message about the job may name its programs too, but has no words for them.
    const std::string_view text = field.text.bytes();
    return contains(text, " ") && holds_launch_command(text) &&
           (holds_flag(text) || contains(text, "$") || field.text.cause() != nullptr);
  });
  if (quoted == own.end() || is_one_of(program_in(own.front()), k_messengers) || starts_training(call.fields)) {
    return std::nullopt;
  }
  return Label{quoted->word, quoted == own.begin() ? "bash takes all of it for the name of one program"
                                                   : "it is not known what this program does with the command"};
}

/// A launch command in the text that no way through the script has led to.
std::optional<Label> find_unreached_launch(const Script& script, const Trace& trace) {
  std::optional<Label> found;
  walk(script.commands, [&](const Command& command) {
    const auto is_it = [&](const Call& call) { return call.command == &command; };
    const std::string_view name = command.words.empty() ? "" : script.view(command.words.front().span);
    if (!found && command.kind == Command::Kind::simple && !is_one_of(name, k_messengers) &&
        holds_launch_command(script.view(command.span)) && std::ranges::none_of(trace.calls, is_it)) {
      found = {script.place(command.span), "no way through the script was seen to start it"};
    }
  });
  for (const auto& document : script.documents) {
    if (!found && holds_launch_command(script.view(document->body)) && script.view(document->body).starts_with("#!")) {
      found = {script.place(document->body), "no command was seen to run this text"};
    }
  }
  return found;
}

/// As in `sed ... train.sh > job.sh` and `for job in train_*.sh`.
bool names_training_script(const Script& script) {
  bool is_named = false;
  walk(script.commands, [&](const Command& command) {
    for (const WordNode& word : command.words) {
      const std::string path = replace_all(script.view(word.span), "\"", "");
      is_named |= is_script_name(path) && is_named_for_training(path);
    }
  });
  return is_named;
}

}  // namespace

bool holds_launch_command(std::string_view text) {
  const auto is_runner_word = [](std::string_view word) {
    return is_runner(word.substr(word.find_last_of("\"'=(") + 1));
  };
  return mentions_training(text) && std::ranges::any_of(split_words(text), is_runner_word);
}

Diagnostic launch_not_followed(const Label& place) {
  Diagnostic finding(k_launch_not_followed, place.where,
                     "this seems to start training, but is not checked: " + place.text);
  finding.help = "check the launch by itself: name its script, or give its command after `--`";
  return finding;
}

Diagnostic stop_before(const Call& call, const Trace& trace, Location launch) {
  Diagnostic finding(k_script_stops_before_launch, call.stop,
                     "this command fails, and `set -e` then ends the script before it starts the job");
  finding.related.push_back({launch, "never reached"});
  finding.help = "add `|| true` if the command is allowed to fail";
  const bool is_assertion = call.stop.text().starts_with('[') || call.stop.text().starts_with("test ");
  if (is_assertion && (!trace.defaults.empty() || !trace.unread_files.empty())) {
    finding.severity = Severity::warning;
    finding.notes.emplace_back("the test may hold with the inputs that the job really gets");
  }
  return finding;
}

std::optional<Diagnostic> find_unfollowed_launch(const Library& library, const Trace& trace, bool has_launch) {
  std::optional<Label> found = trace.unfollowed.empty() ? std::nullopt : std::optional(trace.unfollowed.front());
  for (auto call = trace.calls.begin(); !found && call != trace.calls.end(); ++call) {
    found = find_quoted_launch(*call);
  }
  if (!found && !has_launch && !trace.exit && mentions_training(library.main().code.bytes())) {
    found = find_unreached_launch(library.main(), trace);
  }
  if (!found && !has_launch && trace.unread_script.where && names_training_script(library.main())) {
    found = trace.unread_script;
  }
  return found && found->where ? std::optional(launch_not_followed(*found)) : std::nullopt;
}

}  // namespace trainplan::shell
