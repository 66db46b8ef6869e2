#include "verify/run/supervisor.hpp"

#include <algorithm>
#include <utility>

namespace trainplan::verify {
namespace {

/// The supervisors' own channels, above those of any group.
enum : std::size_t { k_heartbeat_channel = 1 << 20, k_trouble_channel, k_outcome_channel, k_verdict_channel };

/// Once a rank has failed, the others may go this long without a step before they are left behind.
constexpr Seconds k_longest_grace(5);
constexpr Seconds k_poll_interval(0.0005);
constexpr Seconds k_watch_interval(0.02);

}  // namespace

Supervisor::Supervisor(std::shared_ptr<Backend> backend, Link* link, std::size_t solo_ranks, double timeout_seconds)
    : m_backend(std::move(backend)),
      m_link(link),
      m_placement(link != nullptr ? link->placement() : Placement()),
      m_solo_ranks(solo_ranks),
      m_timeout(timeout_seconds) {}

std::size_t Supervisor::ranks_for(const Suite& suite) const {
  if (m_link != nullptr) {
    return m_placement.processes / suite.team_size * suite.team_size;
  }
  return suite.team_size > 1 ? suite.team_size : m_solo_ranks;
}

std::vector<CheckResult> Supervisor::run(const Suite& suite) {
  if (m_is_wrecked || !suite.runs()) {
    return skip_all(suite, "not run, since an earlier failure left a device unusable");
  }
  const std::size_t ranks = ranks_for(suite);
  const std::size_t local_ranks = m_link == nullptr ? ranks : m_placement.index < ranks ? 1 : 0;
  m_round = {.number = m_round.number + 1};
  m_round.outcomes.resize(m_placement.processes);
  m_round.last_heard.assign(m_placement.processes, Clock::now());

  // Stays so if anything below throws.
  m_is_wrecked = true;
  const Workers workers(suite, m_backend, m_placement.index, local_ranks);
  for (Letter& letter : std::exchange(m_early_letters, {})) {
    accept(std::move(letter), workers);
  }
  watch_workers(workers);
  if (m_placement.index != 0) {
    await_verdict(workers);
    return {};
  }
  std::vector<Outcome> outcomes = gather_outcomes(workers);
  m_is_wrecked = !std::ranges::all_of(outcomes, &Outcome::is_clean);
  // A spare process has no part in the verdict, unless it is lost.
  std::erase_if(outcomes, [&](const Outcome& outcome) { return outcome.rank >= ranks && outcome.is_clean; });
  tell_others(k_verdict_channel, {static_cast<std::uint8_t>(m_is_wrecked)});
  return judge(suite, outcomes, m_timeout.count());
}

void Supervisor::watch_workers(const Workers& workers) {
  const Seconds grace = std::min(m_timeout, k_longest_grace);
  std::optional<Clock::time_point> trouble_began;
  while (true) {
    const bool is_busy = exchange_letters(workers);
    const Workers::Progress progress = workers.watch(m_link == nullptr ? k_watch_interval
                                                     : is_busy         ? Seconds(0)
                                                                       : k_poll_interval);
    if (!m_round.has_trouble && (progress.has_trouble || progress.idle > m_timeout)) {
      m_round.has_trouble = true;
      tell_others(k_trouble_channel);
    }
    if (progress.have_all_ended) {
      return;
    }
    if (m_round.has_trouble) {
      // Ranks that still move are let finish the checks before the one that failed.
      trouble_began = trouble_began.value_or(Clock::now());
      const Seconds quiet = std::min<Seconds>(progress.idle, Clock::now() - *trouble_began);
      if (quiet > grace / 4) {
        workers.mailbox().cancel();
      }
      if (quiet > grace) {
        return;
      }
    }
  }
}

std::vector<Outcome> Supervisor::gather_outcomes(const Workers& workers) {
  std::vector<Outcome> outcomes = workers.outcomes();
  for (std::size_t process = 1; process < m_placement.processes; ++process) {
    while (!m_round.outcomes[process] && !is_silent(process)) {
      if (!exchange_letters(workers)) {
        std::this_thread::sleep_for(k_poll_interval);
      }
    }
    outcomes.push_back(m_round.outcomes[process].value_or(Outcome{.rank = process, .ending = Ending::silent}));
  }
  return outcomes;
}

void Supervisor::await_verdict(const Workers& workers) {
  const std::vector<Outcome> own = workers.outcomes();
  tell(0, k_outcome_channel, serialize(own.empty() ? Outcome{.ending = Ending::finished, .is_clean = true} : own[0]));
  while (!m_round.is_wrecked && !is_silent(0)) {
    if (!exchange_letters(workers)) {
      std::this_thread::sleep_for(k_poll_interval);
    }
  }
  m_is_wrecked = m_round.is_wrecked.value_or(true);
}

bool Supervisor::exchange_letters(const Workers& workers) {
  if (m_link == nullptr) {
    return false;
  }
  if (Clock::now() - m_last_heartbeat > m_timeout / 8) {
    m_last_heartbeat = Clock::now();
    m_placement.index == 0 ? tell_others(k_heartbeat_channel) : tell(0, k_heartbeat_channel);
  }
  bool is_busy = false;
  for (Letter& letter : workers.mailbox().collect_outgoing()) {
    letter.round = m_round.number;
    m_link->send(std::move(letter));
    is_busy = true;
  }
  while (std::optional<Letter> letter = m_link->poll()) {
    accept(std::move(*letter), workers);
    is_busy = true;
  }
  return is_busy;
}

void Supervisor::accept(Letter letter, const Workers& workers) {
  m_round.last_heard[letter.from] = Clock::now();
  if (letter.round > m_round.number) {
    m_early_letters.push_back(std::move(letter));
  } else if (letter.round < m_round.number || letter.channel == k_heartbeat_channel) {
    return;
  } else if (letter.channel == k_trouble_channel) {
    m_round.has_trouble = true;
  } else if (letter.channel == k_outcome_channel) {
    m_round.outcomes[letter.from] = deserialize_outcome(letter.from, letter.body);
  } else if (letter.channel == k_verdict_channel) {
    m_round.is_wrecked = letter.body.at(0) != 0;
  } else {
    workers.mailbox().post(std::move(letter));
  }
}

void Supervisor::tell(std::size_t process, std::size_t channel, Bytes body) {
  m_link->send({m_placement.index, process, m_round.number, channel, std::move(body)});
}

void Supervisor::tell_others(std::size_t channel, const Bytes& body) {
  for (std::size_t process = 0; process < m_placement.processes; ++process) {
    if (process != m_placement.index) {
      tell(process, channel, body);
    }
  }
}

bool Supervisor::is_silent(std::size_t process) const {
  return Clock::now() - m_round.last_heard[process] > m_timeout;
}

}  // namespace trainplan::verify
