#include "input/shell/replay/replay.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "input/shell/passes.hpp"
#include "input/shell/replay/recorder.hpp"
#include "input/shell/replay/source_code.hpp"
#include "input/shell/run/shell.hpp"
#include "input/shell/slurm.hpp"
#include "input/shell/syntax/walk.hpp"

namespace trainplan::shell {
namespace {

/// Notes which commands lead to each call.
class Locator : public Watcher {
public:
  struct Spot {
    CommandPath path;
    /// The last of them, which is not the call's own command if that runs in another shell.
    const Command* command = nullptr;
  };

  const Spot& spot_of(std::size_t call) const { return m_spots.at(call); }

  void begin(Shell& /*shell*/) override {
    m_tracker = {};
    m_spots.clear();
  }

  void watch(Shell& shell, const Command& command, const std::function<void()>& run) override {
    // Calls since the last command were made while the one around this was expanded.
    m_spots.resize(shell.trace.calls.size(), {m_tracker.path()});
    m_tracker.enter(command);
    run();
    shell.budget.spend((shell.trace.calls.size() - m_spots.size()) * m_tracker.path().size() * sizeof(Turn));
    m_spots.resize(shell.trace.calls.size(), {m_tracker.path(), &command});
    m_tracker.leave();
  }

private:
  PathTracker m_tracker;
  std::vector<Spot> m_spots;
};

/// The launch may have been found only in a mended copy of the script, whose finding was then ignored.
const std::vector<std::size_t>& calls_of(const Found& found, std::size_t index) {
  if (index >= found.calls.size()) {
    throw Error("bash does not start this launch from the script as it is saved");
  }
  return found.calls[index];
}

class Replayer {
public:
  Replayer(const ScriptOrigin& origin, const Cluster& planned, const Overrides& overrides)
      : m_origin(origin),
        m_budget(origin.code.file),
        m_library(origin.code, *origin.options.files, m_sources, m_budget, {}),
        m_pass(follow_with_inputs(m_library, origin.options, m_budget, &m_locator)),
        m_index(overrides.launch.value_or(1) - 1),
        m_calls(calls_of(m_pass.found, m_index)),
        m_call(m_pass.trace->calls[m_calls.front()]),
        m_spot(m_locator.spot_of(m_calls.front())),
        m_changes(m_call, m_pass.found.launches[m_index].cluster, planned, overrides) {}

  NodeScript run() {
    for (const Span directive : batch_directives(m_library.main())) {
      m_script.header.emplace_back(m_library.main().view(directive));
    }
    m_script.bash_options = interpreter_options(m_library.main());
    try {
      if (m_calls.size() > 1) {
        throw Entangled{m_call.script->place(m_call.command->span), "starts the job more than once"};
      }
      write_route();
    } catch (const Entangled& cause) {
      write_whole_script(fmt::format("the command on line {}{} {}", cause.where ? cause.where.line() : 1,
                                     cause.where && cause.where.file != &m_origin.code.file
                                       ? " of " + replace_all(file_name_of(cause.where.file->path), "\n", " ")
                                       : "",
                                     cause.reason));
    } catch (const LimitPassed&) {
      write_whole_script("it is too long to follow with its inputs left open");
    }
    if (std::ranges::any_of(m_script.lines, names_script_path)) {
      m_script.lines.insert(m_script.lines.begin(), script_path_line());
    }
    if (std::ranges::any_of(m_script.setup, names_script_path)) {
      m_script.setup.insert(m_script.setup.begin(), script_path_line());
    }
    return std::move(m_script);
  }

private:
  static bool names_script_path(const ShellText& line) {
    return std::ranges::any_of(
      line, [](const ShellPiece& piece) { return !piece.is_value && contains(piece.text, k_script_path_variable); });
  }

  static ShellText script_path_line() { return shell_code(fmt::format("{}=$0", k_script_path_variable)); }

  static ShellText line_of(const LaunchWords& words) {
    std::vector<ShellText> texts;
    std::ranges::transform(words, std::back_inserter(texts), &LaunchWord::text);
    return command_line_of(texts, entry_among(words));
  }

  /// Whether the launch is the first command of a text, and whether nothing follows its words there.
  bool starts_its_text() const {
    return m_call.script->file == nullptr && trim(m_call.script->view({0, m_call.command->span.begin})).empty();
  }
  bool ends_its_text() const {
    const std::string_view rest = m_call.script->code.bytes().substr(m_call.command->words.back().span.end);
    return m_call.script->file == nullptr && rest.find_first_not_of(" \t") == std::string_view::npos;
  }

  /// Whether the last word of the command holds the end of the launch's text.
  bool takes_more(const LaunchWords& words) const {
    const auto is_code_option = [](const LaunchWord& word) {
      const std::string_view text = word.field.text.bytes();
      return text.starts_with('-') && !text.starts_with("--") && text.ends_with('c');
    };
    return ends_its_text() && (words.front().field.is("eval") || (words.size() > 2 && is_code_option(words.end()[-2])));
  }

  void write_route() {
    Route route{m_spot.path};
    for (const std::vector<std::size_t>& calls : m_pass.found.calls) {
      for (const std::size_t call : &calls != &m_calls ? calls : std::span<const std::size_t>()) {
        route.others.push_back(m_locator.spot_of(call).path);
      }
    }
    Budget budget(m_origin.code.file);
    Library library(m_origin.code, *m_origin.options.files, m_sources, budget, {});
    Trace trace;
    write_recording(record_route(route, library, m_origin.options, budget, trace));
  }

  void write_recording(Recording recording) {
    LaunchWords& words = recording.words;
    const auto is_shell_word = [](const LaunchWord& word) {
      return is_one_of(word.field.text.bytes(), "exec command");
    };
    words.erase(words.begin(), std::ranges::find_if_not(words, is_shell_word));
    if (words.empty()) {
      throw Entangled{recording.launch.where, "reads what the launch prints"};
    }
    const bool is_eval = words.front().field.is("eval");
    const bool is_own_command = m_spot.command == m_call.command;
    if (is_own_command && recording.depth == m_spot.path.size()) {
      m_changes.apply(words);
    } else {
      m_changes.apply_from_outside(words, takes_more(words));
    }
    const auto is_code = [](const ShellPiece& piece) { return !piece.is_value; };
    const bool has_code = is_eval || std::ranges::any_of(words, [&](const LaunchWord& word) {
                            return std::ranges::any_of(word.text, is_code);
                          });
    const bool may_be_builtin = is_eval || is_code(words.front().text.front());
    recording.launch.code = shell_code(may_be_builtin ? "" : "exec ") + line_of(words);
    KeptLines all = lines_for(recording.steps, recording.launch, has_code);
    KeptLines setup = lines_for(recording.steps, recording.environment, false);
    m_script.lines = std::move(all.lines);
    m_script.inputs = std::move(all.inputs);
    if (all.has_code || !m_script.bash_options.empty()) {
      m_script.bash_name = m_origin.code.file.path;
    }
    if (setup.has_code) {
      m_script.setup = std::move(setup.lines);
      m_script.setup_variables = std::move(setup.names);
    }
    // What a login shell sets up is in none of the parts.
    if (is_own_command && (!is_eval || starts_its_text()) && !contains(m_script.bash_options, "l")) {
      describe_parts();
    }
  }

  /// For the inputs as they were planned.
  void describe_parts() {
    LaunchWords words;
    for (const Field& field : m_call.fields) {
      if (field.count != Field::Count::none || field.text.unset()->is_expected) {
        words.push_back({field, shell_value(field.text.value())});
      }
    }
    m_changes.apply(words);
    describe_launcher(words, m_script);
  }

  /// The launch command with the changes, and otherwise as it was written.
  ShellText changed_command(const Script& script) const {
    static const Unknown k_unread;
    const Command& command = *m_call.command;
    LaunchWords words;
    for (const WordNode& node : command.words) {
      const std::string code = code_in(script, node.span);
      const std::string name(file_name_of(replace_all(code, "\"", "")));
      const bool is_named = name == shell_quote(name) && (name == code || contains(code, "/"));
      words.push_back(
        {is_named ? Field{Text(name, {})} : Field{Text(k_unread, {}), Field::Count::any}, shell_code(code)});
    }
    m_changes.apply(words);
    return line_of(words);
  }

  /// What replaces parts of the main script, by where each begins: the command line's changes.
  std::map<std::size_t, std::pair<std::size_t, ShellText>> replacements(const std::string& reason) const {
    std::map<std::size_t, std::pair<std::size_t, ShellText>> found;
    const Script& script = m_library.main();
    const Command& command = *m_call.command;
    const Span words{command.words.front().span.begin, command.words.back().span.end};
    const auto is_among_words = [&](const Redirection& redirection) {
      return redirection.target.span.begin > words.begin && redirection.target.span.begin < words.end;
    };
    if (m_call.script != &script || m_spot.command != &command ||
        std::ranges::any_of(command.redirections, is_among_words)) {
      LaunchWords none;
      m_changes.apply_from_outside(none, false);
    } else if (!m_changes.is_empty()) {
      found[words.begin] = {words.end, changed_command(script)};
    }
    for (const auto& fixed : m_origin.options.fixed) {
      const std::size_t count = found.size();
      walk(script.commands, [&](const Command& any) {
        for (const auto* assignments : {&any.assignments, &any.declarations}) {
          for (const Assignment& assignment : *assignments) {
            if (assignment.name == fixed.first) {
              found[assignment.span.begin] = {assignment.span.end,
                                              shell_code(fixed.first + "=") + shell_value(fixed.second)};
            }
          }
        }
      });
      if (found.size() == count) {
        throw Error(fmt::format("${} cannot be given another value, because {}", fixed.first, reason));
      }
    }
    return found;
  }

  void write_whole_script(const std::string& reason) {
    if (m_pass.found.launches.size() > 1) {
      throw Error(fmt::format("this launch cannot be taken out of its script, because {}", reason));
    }
    m_script.header.push_back(fmt::format("# This is the whole script, because {}.", reason));
    for (const auto& [name, value] : m_origin.options.env) {
      if (is_variable_name(name)) {
        m_script.lines.push_back(shell_code("export " + name + "=") + shell_value(value));
      }
    }
    if (const std::vector<std::string>& arguments = m_origin.options.positional; !arguments.empty()) {
      ShellText& line = m_script.lines.emplace_back(shell_code("set --"));
      for (const std::string& argument : arguments) {
        line += shell_code(" ") + shell_value(argument);
      }
    }
    const Script& script = m_library.main();
    ShellText& code = m_script.lines.emplace_back();
    std::size_t done = 0;
    for (const auto& [begin, replacement] : replacements(reason)) {
      code += shell_code(code_in(script, {done, begin})) + replacement.second;
      done = replacement.first;
    }
    code += shell_code(code_in(script, {done, script.code.size()}));
    m_script.bash_name = m_origin.code.file.path;
    for (const auto& [name, place] : m_pass.trace->defaults) {
      if (is_variable_name(name)) {
        m_script.inputs.insert(name);
      }
    }
  }

  const ScriptOrigin& m_origin;
  Sources m_sources;
  Budget m_budget;
  Library m_library;
  Locator m_locator;
  Pass m_pass;
  std::size_t m_index;
  /// The calls that are this launch, and the first of them.
  const std::vector<std::size_t>& m_calls;
  const Call& m_call;
  const Locator::Spot& m_spot;
  LaunchChanges m_changes;
  NodeScript m_script;
};

}  // namespace

NodeScript replay_launch(const ScriptOrigin& origin, const Cluster& planned, const Overrides& overrides) {
  try {
    return Replayer(origin, planned, overrides).run();
  } catch (const Error& error) {
    return {.refusal = error.what()};
  }
}

}  // namespace trainplan::shell
