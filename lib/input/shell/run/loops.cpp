#include <algorithm>

#include "base/text.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/expansion.hpp"
#include "input/shell/run/flow.hpp"

namespace trainplan::shell {
namespace {

/// A loop that waits on the outside world may never end by the script's own doing. After this many rounds its length
/// counts as unknown.
constexpr int k_rounds_of_retry_loop = 2;
constexpr int k_rounds_of_waiting_loop = 300;

/// A search for a free port, or for the shards that exist, can have more rounds than are worth following one by one.
class Patience {
public:
  explicit Patience(const Shell& shell) : m_shell(shell), m_forks_before(shell.forks) {}

  bool allows_round() {
    constexpr int k_rounds_always_followed = 8;
    return ++m_rounds <= k_rounds_always_followed || m_shell.forks == m_forks_before ||
           !m_shell.budget.is_running_low();
  }

private:
  const Shell& m_shell;
  std::size_t m_forks_before;
  int m_rounds = 0;
};

void run_loop_body(Shell& shell, const Command& loop) {
  run_with_landing(shell, Landing::Kind::loop_next, [&] { run_command(shell, loop.children.back()); });
}

/// Runs a round any number of times. The second time starts from unknowns, and so finds what later rounds change.
void repeat_unknown_times(Shell& shell, Doubt doubt, const std::function<void()>& round) {
  doubt.is_loop = true;
  run_either(shell, doubt, round, [] {});
  const Override muted(shell.is_muted, true);
  run_either(shell, doubt, round, [] {});
}

/// A list that the script never sets is not empty where a file that could not be read may have filled it.
void open_unread_lists(Shell& shell, Fields& values) {
  for (Field& value : values) {
    const Unknown* unset = value.count == Field::Count::none ? value.text.unset() : nullptr;
    if (unset != nullptr && is_variable_name(unset->name) && !shell.trace.unread_files.empty()) {
      value.text = shell.derive(*unset, Unknown::Kind::block, value.place());
      value.count = Field::Count::any;
    }
  }
}

void run_for_loop(Shell& shell, const Command& loop) {
  Fields values;
  if (!loop.takes_arguments) {
    values = expand_fields(shell, loop.words);
    open_unread_lists(shell, values);
  } else {
    shell.budget.spend(shell.arguments().weight());
    for (const Item& item : shell.arguments().items) {
      values.push_back(item.field);
    }
  }
  if (shell.find("@")->is_inherited &&
      (loop.takes_arguments || (loop.words.size() == 1 && contains(shell.script->view(loop.words[0].span), "$@")))) {
    shell.assume_empty("1");
  }
  const auto is_known = [](const Field& value) { return value.text.cause() == nullptr; };
  if (values.size() > 1 && std::ranges::all_of(values, is_known)) {
    shell.landings.back().skipped_rounds.emplace();
  }
  shell.state.status = {};
  const auto round = [&](const Text& value) {
    if (shell.state.is_live) {
      shell.assign(loop.name, value);
      run_loop_body(shell, loop);
    }
  };
  Patience patience(shell);
  for (const Field& value : values) {
    if (!patience.allows_round()) {
      const Text rest = shell.opaque("$" + std::string(loop.name), Unknown::Kind::word, value.place());
      repeat_unknown_times(shell, {value.place(), rest.unknown()}, [&] { round(rest); });
      return;
    }
    if (value.count == Field::Count::any) {
      repeat_unknown_times(shell, {value.place(), value.text.unknown()}, [&] { round(value.text); });
    } else if (value.count == Field::Count::one) {
      round(value.text);
    }
  }
}

/// Sets the status to 0 if the loop goes on.
void test_loop(Shell& shell, const Command& loop) {
  if (loop.kind != Command::Kind::counted_loop) {
    run_test_command(shell, loop.children.front());
  } else {
    const Text test = expand_text(shell, loop.words[1]);
    const bool is_empty = test.bytes().find_first_not_of(" \t\n") == std::string_view::npos;
    shell.state.status = is_empty ? Status{} : status_of(evaluate(shell, test, Unset::unknown));
  }
  if (Status& status = shell.state.status; loop.kind == Command::Kind::until_loop && status.code) {
    status = Status::of(status.code != 0);
  }
}

void run_tested_loop(Shell& shell, const Command& loop) {
  const bool is_counted = loop.kind == Command::Kind::counted_loop;
  const Span test = is_counted ? loop.words[1].span : loop.children.front().span;
  const auto compute = [&](std::size_t clause) {
    if (is_counted && shell.state.is_live) {
      evaluate(shell, expand_text(shell, loop.words[clause]), Unset::zero);
    }
  };
  const auto round = [&] {
    run_loop_body(shell, loop);
    compute(2);
    if (shell.state.is_live) {
      test_loop(shell, loop);
    }
  };
  const bool is_endless = is_one_of(shell.script->view(test), "true : false");
  int rounds_left = is_endless ? k_rounds_of_retry_loop : k_rounds_of_waiting_loop;
  compute(0);
  test_loop(shell, loop);
  Patience patience(shell);
  while (shell.state.is_live && shell.state.status.code == 0 && rounds_left > 0 && patience.allows_round()) {
    const std::size_t events = shell.outside_events();
    round();
    rounds_left -= shell.outside_events() > events ? 1 : 0;
  }
  if (shell.state.is_live && shell.state.status.code.value_or(0) == 0) {
    const Override muted(shell.is_muted, shell.is_muted || rounds_left == 0);
    repeat_unknown_times(shell, {shell.script->place(test), shell.state.status.cause}, round);
  }
  shell.state.status = {};
}

}  // namespace

void run_loop(Shell& shell, const Command& loop) {
  run_with_landing(shell, Landing::Kind::loop_end, [&] {
    if (loop.kind == Command::Kind::for_loop) {
      run_for_loop(shell, loop);
    } else {
      run_tested_loop(shell, loop);
    }
  });
}

}  // namespace trainplan::shell
