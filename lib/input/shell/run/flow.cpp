#include "input/shell/run/flow.hpp"

#include <algorithm>

#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/conditions.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/merge.hpp"
#include "input/shell/run/redirections.hpp"
#include "input/shell/run/simple_command.hpp"

namespace trainplan::shell {
namespace {

State copy_of_state(Shell& shell) {
  shell.budget.spend(shell.state.variables.size() * sizeof(shell.state.variables[0]) + shell.state.output.weight());
  return shell.state;
}

State take_state(State& state) {
  return std::exchange(state, {});
}

Way way_on(Shell& shell, bool is_added, const Branch& branch) {
  shell.budget.spend(shell.way.size() * sizeof(Branch));
  Way way = shell.way;
  if (is_added) {
    way.push_back(branch);
  }
  return way;
}

/// `assumptions` is how many inputs had been taken to be empty before the command.
void apply_exit_on_error(Shell& shell, const Command& command, std::size_t assumptions) {
  using enum Command::Kind;
  State& state = shell.state;
  const bool is_judged = command.kind == simple || command.kind == pipeline || command.kind == subshell ||
                         command.kind == arithmetic || command.kind == test;
  if (!is_judged || !state.options.exits_on_error || shell.is_tested || command.is_negated || state.stop ||
      state.status.code.value_or(0) == 0) {
    return;
  }
  if (shell.trace.assumed.size() > assumptions) {
    // It is a guard for an input that the script is meant to be given.
    end_shell(shell, shell.script->place(command.span));
  } else {
    state.stop = shell.script->place(command.span);
  }
}

void run_commands(Shell& shell, std::span<const Command> commands) {
  for (const Command& command : commands) {
    if (!shell.state.is_live) {
      return;
    }
    if (command.is_background) {
      run_in_subshell(shell, [&] { run_command(shell, command); });
      shell.state.status = {};
    } else {
      run_command(shell, command);
    }
  }
}

void run_and_or(Shell& shell, const Command& chain) {
  Outcomes ways{.success = take_state(shell.state)};
  bool is_success_expected = true;
  const std::size_t fork = ++shell.branch_points;
  for (const Command& command : chain.children) {
    const bool after_failure = command.link == Command::Link::on_failure;
    shell.state = take_state(after_failure ? ways.failure : ways.success);
    if (!shell.state.is_live) {
      continue;
    }
    Doubt doubt = ways.doubt;
    doubt.is_unlikely = is_success_expected;
    const bool is_skippable = (after_failure ? ways.success : ways.failure).is_live;
    const bool is_in_doubt = is_skippable && (after_failure || !is_success_expected);
    const Override in_doubt(shell.doubt, is_in_doubt ? doubt : shell.doubt);
    const Override way(shell.way, way_on(shell, is_in_doubt, {fork, !after_failure, doubt.test}));
    const Override tested(shell.is_tested, shell.is_tested || &command != &chain.children.back());
    run_command(shell, command);
    is_success_expected &= shell.state.status.code || shell.state.status.is_success_expected;
    Outcomes next = split_by_status(shell, shell.script->place(command.span));
    ways.success = merge(shell, std::move(next.success), std::move(ways.success), ways.doubt);
    ways.failure = merge(shell, std::move(next.failure), std::move(ways.failure), ways.doubt);
    ways.doubt = next.doubt.test ? next.doubt : ways.doubt;
  }
  shell.state = merge(shell, std::move(ways.success), std::move(ways.failure), ways.doubt);
  shell.state.status.is_success_expected = is_success_expected;
}

void run_pipeline(Shell& shell, const Command& pipeline) {
  Stream piped;
  Status last_failure;
  for (const Command& stage : pipeline.children) {
    const bool is_first = &stage == &pipeline.children.front();
    const Override input(shell.input, is_first ? shell.input : &piped);
    const std::size_t commands_before = shell.commands_since_call;
    if (&stage == &pipeline.children.back()) {
      run_in_subshell(shell, [&] { run_command(shell, stage); });
    } else {
      piped = {capture(shell, [&] { run_command(shell, stage); }), 0, open_condition(shell)};
    }
    if (!is_first) {
      shell.commands_since_call = std::min(shell.commands_since_call, commands_before);
    }
    if (const Status& status = shell.state.status;
        status.code != 0 && (status.code || last_failure.code.value_or(0) == 0)) {
      last_failure = status;
    }
  }
  if (shell.state.options.has_pipefail) {
    shell.state.status = last_failure;
  }
}

void run_branches(Shell& shell, std::span<const Command> branches) {
  const auto level = shell.nest();
  for (; branches.size() > 1; branches = branches.subspan(2)) {
    run_test_command(shell, branches[0]);
    const Status status = std::exchange(shell.state.status, {});
    if (!shell.state.is_live) {
      return;
    }
    if (!status.code) {
      run_either(
        shell, {shell.script->place(branches[0].span), status.cause}, [&] { run_command(shell, branches[1]); },
        [&] { run_branches(shell, branches.subspan(2)); });
      return;
    }
    if (status.code == 0) {
      run_command(shell, branches[1]);
      return;
    }
  }
  run_commands(shell, branches);
}

void run_arms(Shell& shell, const Text& subject, std::span<const Command> arms);

void run_matched_arm(Shell& shell, const Text& subject, std::span<const Command> arms) {
  for (; arms.size() > 1 && arms.front().link == Command::Link::fall_through; arms = arms.subspan(1)) {
    run_commands(shell, arms.front().children);
  }
  run_commands(shell, arms.front().children);
  if (arms.front().link == Command::Link::keep_testing && shell.state.is_live) {
    run_arms(shell, subject, arms.subspan(1));
  }
}

void run_arms(Shell& shell, const Text& subject, std::span<const Command> arms) {
  const auto level = shell.nest();
  for (; !arms.empty(); arms = arms.subspan(1)) {
    const Status match = match_any(shell, subject, arms.front().words);
    if (!match.code) {
      run_either(
        shell, {shell.script->place(arms.front().words.front().span), match.cause},
        [&] { run_matched_arm(shell, subject, arms); }, [&] { run_arms(shell, subject, arms.subspan(1)); });
      return;
    }
    if (match.code == 0) {
      run_matched_arm(shell, subject, arms);
      return;
    }
  }
}

void run_compound(Shell& shell, const Command& command) {
  switch (command.kind) {
    case Command::Kind::and_or:
      return run_and_or(shell, command);
    case Command::Kind::pipeline:
      return run_pipeline(shell, command);
    case Command::Kind::subshell:
      return run_in_subshell(shell, [&] { run_commands(shell, command.children); });
    case Command::Kind::conditional:
      return run_branches(shell, command.children);
    case Command::Kind::selection: {
      const Text subject = expand_text(shell, command.words.front());
      shell.assume_empty(subject);
      shell.state.status = {};
      return run_arms(shell, subject, command.children);
    }
    case Command::Kind::function:
      shell.budget.spend(Budget::k_node_bytes + command.name.size());
      shell.change_functions()[command.name] = {{shell.script, &command.children.front()}};
      shell.state.status = {};
      return;
    case Command::Kind::arithmetic:
      shell.state.status = status_of(evaluate(shell, expand_text(shell, command.words.front()), Unset::zero));
      return;
    case Command::Kind::test:
      shell.state.status = run_extended_test(shell, command.words);
      return;
    case Command::Kind::list:
      return run_commands(shell, command.children);
    default:
      return run_loop(shell, command);
  }
}

void run_and_judge(Shell& shell, const Command& command) {
  const std::size_t assumptions = shell.trace.assumed.size();
  {
    const Override tested(shell.is_tested, shell.is_tested || command.is_negated);
    if (command.kind == Command::Kind::simple) {
      run_simple_command(shell, command);
    } else {
      run_redirected(shell, command, [&] { run_compound(shell, command); });
    }
  }
  apply_exit_on_error(shell, command, assumptions);
  if (Status& status = shell.state.status; command.is_negated) {
    status = status.code ? Status::of(status.code != 0) : Status::unknown(status.cause);
  }
}

}  // namespace

void run_main(Shell& shell) {
  run_script(shell, shell.library.main());
}

void run_command(Shell& shell, const Command& command) {
  if (!shell.state.is_live) {
    return;
  }
  const auto level = shell.nest();
  shell.budget.step(shell.script->place(command.span));
  if (shell.watcher == nullptr) {
    run_and_judge(shell, command);
  } else {
    shell.watcher->watch(shell, command, [&] { run_and_judge(shell, command); });
  }
}

void run_test_command(Shell& shell, const Command& command) {
  const Override tested(shell.is_tested, true);
  run_command(shell, command);
}

void run_script(Shell& shell, const Script& script) {
  const Override current(shell.script, &script);
  shell.budget.spend(shell.trace.scripts.size());
  if (std::ranges::find(shell.trace.scripts, &script) == shell.trace.scripts.end() &&
      (script.file != nullptr || script.error || !script.placeholders.empty())) {
    shell.trace.scripts.push_back(&script);
  }
  run_commands(shell, script.commands);
  if (script.error && script.file == nullptr) {
    // Only a run would show whether text with unknowns in it parses.
    if (const Unknown* cause = script.code.unknown(); cause != nullptr || open_condition(shell)) {
      std::erase(shell.trace.scripts, &script);
    }
    shell.print(shell.opaque("$(...)", Unknown::Kind::block, script.code.place()));
    shell.state.status = Status::unknown();
  } else if (script.error && !shell.state.is_live) {
    // Bash never reads as far as the error.
    shell.trace.unreached.push_back(&script);
  }
}

const Script& parse_string(Shell& shell, Text code) {
  shell.budget.spend(sizeof(Script) + code.weight());
  Script& script = shell.trace.strings.emplace_back(std::move(code));
  parse_script(script, shell.budget);
  return script;
}

void run_string(Shell& shell, Text code) {
  shell.state.status = {};
  run_script(shell, parse_string(shell, std::move(code)));
}

void run_with_landing(Shell& shell, Landing::Kind kind, const std::function<void()>& body) {
  shell.landings.push_back({kind});
  body();
  Landing landing = std::move(shell.landings.back());
  shell.landings.pop_back();
  if (kind == Landing::Kind::loop_next && landing.state.is_live && landing.branch) {
    constexpr std::size_t k_most_skipped_rounds = 16;
    if (auto& skipped = shell.landings.back().skipped_rounds; skipped && skipped->size() < k_most_skipped_rounds) {
      skipped->push_back(*landing.branch);
    }
  }
  shell.state = merge(shell, take_state(shell.state), std::move(landing.state), landing.doubt);
}

void run_in_subshell(Shell& shell, const std::function<void()>& body) {
  Text printed = std::exchange(shell.state.output, {});
  State outer = copy_of_state(shell);
  Hidden locals;
  const Override own_locals(shell.locals, shell.locals != nullptr ? &locals : nullptr);
  Footprint unused;
  Footprint& footprint = shell.is_for_any_node() ? *shell.footprint : unused;
  const Override own_folder(footprint.changes_shell, false);
  const Override own_options(footprint.sets_options, false);
  run_with_landing(shell, Landing::Kind::shell, body);
  printed.append(shell.state.output);
  shell.budget.check_string(printed.size());
  outer.output = std::move(printed);
  outer.status = shell.state.stop == outer.stop ? shell.state.status : Status::of(false);
  shell.state = std::move(outer);
}

Text capture(Shell& shell, const std::function<void()>& body) {
  const Override captured(shell.is_captured, true);
  Text printed = std::exchange(shell.state.output, {});
  run_in_subshell(shell, body);
  return std::exchange(shell.state.output, std::move(printed));
}

void run_either(Shell& shell, const Doubt& doubt, const std::function<void()>& first,
                const std::function<void()>& second) {
  ++shell.forks;
  const Override in_doubt(shell.doubt, doubt);
  const Override way(shell.way, way_on(shell, !doubt.is_loop, {++shell.branch_points, true, doubt.test}));
  State other = copy_of_state(shell);
  first();
  std::swap(shell.state, other);
  if (!doubt.is_loop) {
    shell.way.back().is_first = false;
  }
  second();
  shell.state = merge(shell, std::move(other), take_state(shell.state), doubt);
}

void jump(Shell& shell, Landing::Kind kind, std::int64_t levels) {
  Landing* target = nullptr;
  for (auto landing = shell.landings.rbegin(); landing != shell.landings.rend() && levels > 0; ++landing) {
    // No jump leaves a subshell, and `break` does not leave a function.
    if (landing->kind == kind || (landing->kind == Landing::Kind::shell && target == nullptr)) {
      target = &*landing;
      --levels;
    }
    if (landing->kind == Landing::Kind::shell || (landing->kind == Landing::Kind::call && kind < Landing::Kind::call)) {
      break;
    }
  }
  if (target != nullptr && kind != Landing::Kind::shell && shell.is_for_any_node()) {
    shell.footprint->outermost_landing = std::min(shell.footprint->outermost_landing,
                                                  static_cast<std::size_t>(target - shell.landings.data()));
  }
  if (target != nullptr) {
    if (!target->doubt.test || target->doubt.is_unlikely) {
      target->doubt = shell.doubt;
      target->branch = shell.way.empty() ? std::nullopt : std::optional(shell.way.back());
    }
    target->state = merge(shell, take_state(shell.state), std::move(target->state), target->doubt);
  } else if (kind == Landing::Kind::shell) {
    shell.state = {};
  }
}

void end_shell(Shell& shell, Location place) {
  if (std::ranges::find(shell.landings, Landing::Kind::shell, &Landing::kind) == shell.landings.end()) {
    shell.trace.exit = place;
  }
  if (!shell.way.empty()) {
    shell.budget.spend(shell.way.size() * sizeof(Branch));
    shell.trace.exit_ways.push_back(current_way(shell));
  }
  jump(shell, Landing::Kind::shell);
}

Way current_way(const Shell& shell) {
  Way way = shell.way;
  const auto add = [&](const Branch& branch) {
    if (std::ranges::count(way, branch.fork, &Branch::fork) == 0) {
      way.push_back(branch);
    }
  };
  for (const Landing& landing : shell.landings) {
    if (!landing.state.is_live || !landing.branch) {
      continue;
    }
    const Branch stay{landing.branch->fork, !landing.branch->is_first, landing.branch->test};
    if (landing.kind != Landing::Kind::loop_next) {
      if (landing.kind != Landing::Kind::shell && !landing.doubt.is_unlikely) {
        add(stay);
      }
    } else if (const std::optional<Way>& skipped = (&landing)[-1].skipped_rounds) {
      // The test may be there to keep some values out, so the rounds are choices, like the arms of a `case`.
      add(stay);
      std::ranges::for_each(*skipped, add);
    }
  }
  std::ranges::sort(way, {}, &Branch::fork);
  return way;
}

Location open_condition(const Shell& shell) {
  if (shell.doubt.test) {
    return shell.doubt.test;
  }
  // An `exit` in doubt is a guard: what follows it is the script's purpose.
  const auto waiting = std::ranges::find_if(shell.landings, [](const Landing& landing) {
    return landing.state.is_live && landing.kind != Landing::Kind::shell && !landing.doubt.is_unlikely;
  });
  return waiting != shell.landings.end() ? waiting->doubt.test : Location{};
}

Outcomes split_by_status(Shell& shell, Location test) {
  Outcomes ways;
  const Status status = shell.state.status;
  if (!status.code && shell.state.is_live) {
    ++shell.forks;
    ways.doubt = {test, status.cause};
    ways.failure = copy_of_state(shell);
    ways.failure.status = {1};
    shell.state.status = {};
  }
  (status.code.value_or(0) == 0 ? ways.success : ways.failure) = take_state(shell.state);
  return ways;
}

}  // namespace trainplan::shell
