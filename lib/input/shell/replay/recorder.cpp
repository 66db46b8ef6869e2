#include "input/shell/replay/recorder.hpp"

#include <algorithm>
#include <optional>

#include "base/text.hpp"
#include "input/node_variables.hpp"
#include "input/shell/replay/holdings.hpp"
#include "input/shell/replay/source_code.hpp"
#include "input/shell/run/builtins.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/flow.hpp"

namespace trainplan::shell {
namespace {

using Exports = Holdings::Exports;

/// Thrown to end the pass at the launch.
struct Arrived {};

bool is_loop(const Command* command) {
  return command != nullptr && command->kind >= Command::Kind::while_loop &&
         command->kind <= Command::Kind::counted_loop;
}

bool is_kind(const Command* command, Command::Kind kind) {
  return command != nullptr && command->kind == kind;
}

bool is_code_word(const LaunchWord& word) {
  return !word.text.front().is_value;
}

bool reads_status(std::string_view code) {
  return contains(code, "$?") || contains(code, "${?") || contains(code, "PIPESTATUS");
}

bool takes_input(const Command& command) {
  return std::ranges::any_of(command.redirections, [](const Redirection& redirection) {
    return !redirection.is_output() && redirection.kind != Redirection::Kind::other;
  });
}

/// The commands on the route are opened up. Each other command is one step, which stays whole.
class Recorder : public Watcher {
public:
  explicit Recorder(const Route& route) : m_route(route) {}

  Recording take() { return std::move(m_recording); }

  void begin(Shell& shell) override {
    m_shell = &shell;
    m_holdings.emplace(shell);
    shell.state.options.exits_on_error = contains(interpreter_options(shell.library.main()), "e");
  }

  void watch(Shell& shell, const Command& command, const std::function<void()>& run) override {
    if (m_arguments) {
      m_holdings->attribute("@", m_recording.steps.size(), *m_arguments);
      m_recording.steps.push_back(*std::exchange(m_arguments, std::nullopt));
    }
    m_tracker.enter(command);
    // Of several launches the user has chosen one, and so the way to it. Only rounds must be counted right.
    if (const Location test = open_condition(shell);
        test && (m_route.others.empty() || (shell.doubt.is_loop && is_loop(m_tracker.parent())))) {
      throw Entangled{test, "decides on each node whether the launch runs"};
    }
    if (leads_to(m_tracker.path(), m_route.path)) {
      open(command, run);
    } else {
      pass(command, run);
    }
    m_tracker.leave();
  }

private:
  Location place_of(const Command& command) const { return m_shell->script->place(command.span); }

  bool leads_to_other_launch() const {
    return std::ranges::any_of(m_route.others,
                               [&](const CommandPath& path) { return leads_to(m_tracker.path(), path); });
  }

  Footprint run_unwatched(const std::function<void()>& run) {
    Footprint footprint;
    const Override<Watcher*> unwatched(m_shell->watcher, nullptr);
    const Override traced(m_shell->footprint, &footprint);
    run();
    return footprint;
  }

  /// Fills in what a step with that code needs in that state.
  void describe(Step& step, std::string_view code, Footprint footprint, const State& state, Exports exports) const {
    if (footprint.runs_unread_code) {
      throw Entangled{step.where, "runs code that cannot be read here"};
    }
    if (contains(code, k_script_path_variable) && m_shell->file != m_shell->library.main().file) {
      throw Entangled{step.where, "depends on where its file lies"};
    }
    if (contains(code, "FUNCNAME")) {
      throw Entangled{step.where, "depends on the function that it lies in"};
    }
    add_names_in(code, footprint.names);
    step.needs = m_holdings->needs_of(footprint.names, state, exports);
    step.names.insert(footprint.names.begin(), footprint.names.end());
    std::ranges::copy_if(footprint.inputs, std::inserter(step.inputs, step.inputs.end()),
                         [](const std::string& name) { return is_variable_name(name) && !is_always_set(name); });
  }

  /// Runs a command, and makes a step of it. Nothing if it is sure to leave the commands around it and does no more.
  std::optional<Step> run_as_step(const std::string& code, Location where, const std::function<void()>& run) {
    Shell& shell = *m_shell;
    const State before = shell.state;
    const std::size_t forks = shell.forks;
    const std::size_t landings = shell.landings.size();
    Footprint footprint = run_unwatched(run);
    const bool has_forked = shell.forks != forks;
    if (footprint.outermost_landing < landings) {
      if ((has_forked || footprint.has_effect()) && (m_route.others.empty() || footprint.changes_shell)) {
        throw Entangled{where, "may skip the commands after it"};
      }
      return std::nullopt;
    }
    const bool may_end_script = before.options.exits_on_error && shell.state.status.code != 0;
    Step step{.code = shell_code(code),
              .where = where,
              .kept = footprint.has_effect() || may_end_script ? Step::Kept::always
                      : footprint.sets_options                 ? Step::Kept::with_other_code
                                                               : Step::Kept::if_needed,
              .reads_status = reads_status(code)};
    if (shell.state.options.exports_all && !before.options.exports_all) {
      // A value that was written out later would be exported.
      for (const auto& [name, slot] : shell.trace.slots) {
        footprint.names.insert(name);
      }
    }
    describe(step, code, footprint, before, footprint.has_effect() ? Exports::for_tools : Exports::none);
    if (shell.state.is_live) {
      m_holdings->add_results(before, has_forked, footprint, m_recording.steps.size(), step);
    }
    return step;
  }

  /// Whether the command only chooses the way to the launch, or lies on a way that was not chosen.
  bool is_beside_chosen_way(const Command& command) const {
    const Command* parent = m_tracker.parent();
    if (is_kind(parent, Command::Kind::selection)) {
      const auto holds = [](const Command& arm, std::size_t offset) {
        return std::ranges::count(arm.children, offset, [](const Command& child) { return child.span.begin; }) > 0;
      };
      return m_shell->doubt.test && std::ranges::none_of(parent->children, [&](const Command& arm) {
               return holds(arm, command.span.begin) && holds(arm, m_route.path[m_tracker.path().size() - 1].offset);
             });
    }
    return is_kind(parent, Command::Kind::conditional) || (is_loop(parent) && &command != &parent->children.back());
  }

  /// Runs a command that belongs to another launch. Its fixed results stay, and the others are lost.
  void leave_out(const Command& command, const std::function<void()>& run) {
    const Footprint footprint = run_unwatched(run);
    if (footprint.changes_shell || footprint.runs_toolkit || footprint.runs_unread_code) {
      throw Entangled{place_of(command), "belongs to another launch, and changes the shell for this one too"};
    }
    m_is_status_lost = true;
  }

  std::string code_of_step(const Command& command) const {
    const Script& script = *m_shell->script;
    const std::string code = code_of(script, command,
                                     is_kind(m_tracker.parent(), Command::Kind::and_or) ? " || exit" : "");
    // A function on the route is no function in the written script.
    constexpr std::string_view k_local = "local ";
    return code.starts_with(k_local) ? "declare " + code.substr(k_local.size()) : code;
  }

  /// Whether the code declares a local variable inside another command, or uncovers the one that a local hides.
  bool needs_function(const Command& command, std::string_view code, const Step& step,
                      std::size_t locals_before) const {
    const Hidden* locals = m_shell->locals;
    const auto is_local = [&](const std::string& name) {
      return std::ranges::count(*locals, m_shell->slot_named(name).index, &Hidden::value_type::first) > 0;
    };
    return locals != nullptr &&
           ((command.kind != Command::Kind::simple && locals->size() > locals_before) ||
            ((contains(code, "unset ") || contains(code, "export -n")) && std::ranges::any_of(step.names, is_local)));
  }

  void pass(const Command& command, const std::function<void()>& run) {
    const std::string code = code_of_step(command);
    const bool is_beside = is_beside_chosen_way(command);
    if (leads_to_other_launch() || (is_beside && !m_route.others.empty()) ||
        (std::exchange(m_is_status_lost, false) && contains(code, "$?"))) {
      leave_out(command, run);
      return;
    }
    const Command* parent = m_tracker.parent();
    const std::size_t locals = m_shell->locals != nullptr ? m_shell->locals->size() : 0;
    std::optional<Step> step = run_as_step(code, place_of(command), run);
    if (!step) {
      return;
    }
    if (command.is_background) {
      step->results.clear();
    }
    const bool is_alternative = is_kind(parent, Command::Kind::and_or) &&
                                (command.link == Command::Link::on_failure || &command == &parent->children.back() ||
                                 (&command)[1].link == Command::Link::on_failure);
    if (is_kind(parent, Command::Kind::pipeline)) {
      throw Entangled{step->where, "gives the launch its standard input"};
    }
    step->obstacle = is_beside || is_alternative                    ? "is a test that the launch depends on"
                     : needs_function(command, code, *step, locals) ? "has a variable that is local to its function"
                                                                    : "";
    m_recording.steps.push_back(std::move(*step));
  }

  /// Each word with its value if that is the same on every node, and otherwise as it was written.
  LaunchWords expand(std::span<const WordNode> nodes, Step& step) {
    Shell& shell = *m_shell;
    const State before = shell.state;
    LaunchWords words;
    Footprint touched;
    std::string all_code;
    // As by a `$((i++))` that is written out.
    bool is_assignment_lost = false;
    for (const WordNode& node : nodes) {
      Fields fields;
      const auto variables = shell.state.variables;
      Footprint footprint = run_unwatched([&] { fields = expand_fields(shell, {&node, 1}); });
      const auto is_fixed = [](const Field& field) { return field.text.cause() == nullptr; };
      if (std::ranges::all_of(fields, is_fixed) && !footprint.has_effect() && !footprint.may_match_files) {
        for (const Field& field : fields) {
          words.push_back(LaunchWord::fixed(field.text.value()));
        }
        is_assignment_lost |= variables != shell.state.variables;
        continue;
      }
      const std::string code = code_in(*shell.script, node.span);
      const Field any{shell.opaque(code, Unknown::Kind::block, {}), Field::Count::any};
      words.push_back({fields.size() == 1 ? fields.front() : any, shell_code(code)});
      all_code += code + " ";
      touched.names.merge(footprint.names);
      touched.inputs.merge(footprint.inputs);
      touched.runs_unread_code |= footprint.runs_unread_code;
    }
    if (reads_status(all_code) || (is_assignment_lost && !all_code.empty())) {
      throw Entangled{step.where, "has words that depend on what ran just before them"};
    }
    shell.state = before;
    describe(step, all_code, std::move(touched), before, Exports::none);
    return words;
  }

  void open(const Command& command, const std::function<void()>& run) {
    const bool is_last = m_tracker.path().size() == m_route.path.size();
    if (takes_input(command) && !(is_last && contains(m_shell->script->view(command.span), "/dev/null"))) {
      throw Entangled{place_of(command), "gives the launch its standard input"};
    }
    if (command.kind != Command::Kind::simple) {
      run();
      throw Entangled{place_of(command), "leads to the launch in a way that differs from node to node"};
    }
    Step step{.where = place_of(command)};
    LaunchWords words = expand(command.words, step);
    const bool has_code = std::ranges::any_of(words, is_code_word);
    if (is_last || (has_code && words.front().field.is("eval"))) {
      arrive(command, std::move(words), std::move(step));
    }
    const bool is_function = !words.empty() && m_shell->state.functions->contains(words.front().field.text.bytes());
    if (has_code && is_function) {
      m_arguments = std::move(step);
      m_arguments->code = shell_code("set --");
      for (const LaunchWord& word : std::span(words).subspan(1)) {
        m_arguments->code += shell_code(" ") + word.text;
      }
      if (words.size() == 2 && words.back().text == shell_code(R"("$@")")) {
        m_arguments->code.clear();
      }
    }
    run();
    throw Entangled{place_of(command), "leads to the launch in a way that differs from node to node"};
  }

  [[noreturn]] void arrive(const Command& command, LaunchWords words, Step step) {
    Shell& shell = *m_shell;
    if (leads_to_other_launch()) {
      throw Entangled{step.where, "starts other launches too"};
    }
    for (const Assignment& assignment : command.assignments) {
      if (step.names.contains(std::string(assignment.name))) {
        throw Entangled{step.where, "gives a variable another value for the job than for its own words"};
      }
      const auto run = [&] {
        run_assignment(shell, assignment);
        shell.change(assignment.name).is_exported = true;
      };
      const std::string code = "export " + code_in(*shell.script, assignment.span);
      m_recording.steps.push_back(run_as_step(code, step.where, run).value());
    }
    Names none;
    const std::vector<Holding> exports = m_holdings->needs_of(none, shell.state, Exports::all);
    step.needs.insert(step.needs.begin(), exports.begin(), exports.end());
    m_recording.environment = {.where = step.where,
                               .needs = m_holdings->needs_of(none, shell.state, Exports::for_tools)};
    m_recording.launch = std::move(step);
    m_recording.words = std::move(words);
    m_recording.depth = m_tracker.path().size();
    throw Arrived{};
  }

  const Route& m_route;
  Shell* m_shell = nullptr;
  std::optional<Holdings> m_holdings;
  PathTracker m_tracker;
  Recording m_recording;
  /// The step that sets the arguments of a function on the route, until its body begins.
  std::optional<Step> m_arguments;
  /// The command before was left out.
  bool m_is_status_lost = false;
};

}  // namespace

Recording record_route(const Route& route, Library& library, const ReadOptions& options, Budget& budget, Trace& trace) {
  Recorder recorder(route);
  Footprint footprint;
  try {
    follow_script(library, options, {}, budget, trace, &recorder, &footprint);
  } catch (const Arrived&) {
    return recorder.take();
  }
  throw Entangled{trace.exit ? trace.exit : budget.place(), "ends the script"};
}

}  // namespace trainplan::shell
