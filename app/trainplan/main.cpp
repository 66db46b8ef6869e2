#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <new>

#include "base/call_stack.hpp"
#include "base/error.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "commands.hpp"
#include "flags/stack.hpp"
#include "flags/table.hpp"
#include "terminal.hpp"

namespace trainplan::app {
namespace {

std::string overview() {
  std::string text =
    "trainplan validates and plans Megatron and MindSpeed training launches.\n\n"
    "Usage: trainplan COMMAND [OPTIONS] [PATH...] [-- FLAG...]\n\nCommands:\n";
  for (const Command& command : all_commands()) {
    text += fmt::format("  {:11}{}\n", command.name, command.summary);
  }
  return text + R"(
Examples:
  trainplan check pretrain.sh
  trainplan check --world-size 16 config.yaml -- --tensor-model-parallel-size 4
  trainplan plan --format text config.yaml

`trainplan COMMAND --help` lists a command's options.
Exit status: 0 clean, 1 problems found, 2 could not check, 3 a bug in trainplan.
)";
}

std::string version_text() {
  std::string text = fmt::format("trainplan {}\n", version());
  for (const Stack& stack : all_stacks()) {
    text += fmt::format("  {}@{}\n", stack.name, stack.version);
  }
  return text;
}

Exit run(const Command& command, Words words) {
  const Usage usage = command.usage();
  // `explain --num-layers` names a flag, not an option.
  if (command.name == "explain" && words.size() == 1 && words.front().starts_with("--") && words.front() != "--help") {
    words.insert(words.begin(), "--");
  }
  const CommandLine line(usage, words, [](std::string_view word) { return !specs_spelled(word).empty(); });
  if (line.has("help")) {
    write_output("", help_text(usage));
    return Exit::clean;
  }
  return command.run(line);
}

Exit dispatch(const Words& words) {
  if (words.empty()) {
    tell(overview());
    return Exit::could_not_check;
  }
  const std::string& name = words.front();
  if (name == "help" && words.size() > 1) {
    return dispatch({words[1], "--help"});
  }
  if (name == "--help" || name == "-h" || name == "help" || name == "--version") {
    write_output("", name == "--version" ? version_text() : overview());
    return Exit::clean;
  }
  std::vector<std::string_view> names;
  for (const Command& command : all_commands()) {
    if (command.name == name) {
      return run(command, {words.begin() + 1, words.end()});
    }
    names.push_back(command.name);
  }
  const std::string_view meant = nearest(name, names);
  throw Error(fmt::format("there is no command '{}'; {}", abridged(name),
                          meant.empty() ? "see `trainplan --help`" : fmt::format("did you mean {}?", meant)));
}

Exit run_and_complain(int argc, char** argv) {
  try {
    return dispatch({argv + 1, argv + argc});
  } catch (const Error& error) {
    complain(error.what());
    return Exit::could_not_check;
  } catch (const std::bad_alloc&) {
    complain("out of memory");
    return Exit::could_not_check;
  } catch (const std::exception& error) {
    complain(std::string("this is a bug in trainplan; please report it with the input: ") + error.what());
  } catch (...) {
    complain("this is a bug in trainplan; please report it with the input");
  }
  return Exit::bug;
}

}  // namespace
}  // namespace trainplan::app

int main(int argc, char** argv) {
  using namespace trainplan::app;
  // A closed pipe or a file-size limit then shows as a failed write, which can be cleaned up after.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  int status = 0;
  trainplan::run_with_large_stack([&] { status = static_cast<int>(run_and_complain(argc, argv)); });
#ifndef TRAINPLAN_SANITIZE
  // No output is buffered, and taking the static tables apart would only cost time.
  std::_Exit(status);
#endif
  return status;
}
