#include "verify/run/outcome.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/json_writer.hpp"

namespace trainplan::verify {
namespace {

/// Why a suite stopped early.
struct Culprit {
  std::size_t rank;
  std::size_t check;
  std::string reason;
};

/// The ranks whose calls failed. If there are none, a rank stalled, and the others only waited for it.
std::vector<Culprit> find_culprits(std::span<const Outcome> outcomes, std::size_t checks, double timeout_seconds) {
  std::size_t fewest_steps = std::numeric_limits<std::size_t>::max();
  std::size_t check_reached = checks - 1;
  std::vector<Culprit> culprits;
  for (const Outcome& outcome : outcomes) {
    // A failure in giving the device back is charged to the last check.
    const std::size_t check = std::min(outcome.findings.size(), checks - 1);
    if (outcome.ending == Ending::call_failed) {
      culprits.push_back({outcome.rank, check, outcome.message});
    } else if (outcome.ending == Ending::unfinished) {
      fewest_steps = std::min(fewest_steps, outcome.steps);
      check_reached = std::min(check_reached, check);
    }
  }
  for (const Outcome& outcome : outcomes) {
    if (outcome.ending == Ending::silent) {
      culprits.push_back(
        {outcome.rank, check_reached, fmt::format("its process did not answer for {} s", timeout_seconds)});
    }
  }
  if (!culprits.empty()) {
    return culprits;
  }
  for (const Outcome& outcome : outcomes) {
    if (outcome.ending == Ending::unfinished && outcome.steps == fewest_steps) {
      culprits.push_back({outcome.rank, std::min(outcome.findings.size(), checks - 1),
                          fmt::format("stalled: {} did not finish within {} s", outcome.message, timeout_seconds)});
    }
  }
  return culprits;
}

void charge(CheckResult& result, std::size_t rank, const std::string& reason) {
  if (result.status != Status::fail) {
    result.status = Status::fail;
    result.reason = fmt::format("rank {}: {}", rank, reason);
  }
  const auto place = std::ranges::lower_bound(result.failed_ranks, rank);
  if (place == result.failed_ranks.end() || *place != rank) {
    result.failed_ranks.insert(place, rank);
  }
}

/// A check passes only if every rank completed it, and compared something.
void weigh_findings(CheckResult& result, std::size_t check, std::span<const Outcome> outcomes) {
  result.ranks = outcomes.size();
  if (std::ranges::all_of(outcomes, [&](const Outcome& outcome) { return check < outcome.findings.size(); })) {
    result.status = Status::pass;
    result.reason.clear();
    result.finding = outcomes.front().findings[check];
  }
  for (const Outcome& outcome : outcomes) {
    if (check >= outcome.findings.size()) {
      continue;
    }
    const Finding& finding = outcome.findings[check];
    if (finding.max_error) {
      result.finding.record_error(*finding.max_error, *finding.tolerance);
    }
    if (!finding.failure.empty()) {
      charge(result, outcome.rank, finding.failure);
    } else if (finding.skip_reason.empty() && !finding.max_error) {
      throw std::logic_error(result.name + " compared nothing");
    } else if (!finding.skip_reason.empty() && result.status == Status::pass) {
      result.status = Status::skipped;
      result.is_advisory = true;
      result.reason = fmt::format("rank {}: {}", outcome.rank, finding.skip_reason);
    }
  }
}

}  // namespace

Bytes serialize(const Outcome& outcome) {
  JsonWriter json;
  json.begin_array(JsonWriter::Layout::compact).value(static_cast<int>(outcome.ending)).value(outcome.is_clean);
  json.value(outcome.steps).value(outcome.message).begin_array();
  for (const Finding& finding : outcome.findings) {
    json.begin_array().value(finding.max_error).value(finding.tolerance).value(finding.failure);
    json.value(finding.skip_reason).end_array();
  }
  const std::string text = json.end_array().end_array().finish();
  return {text.begin(), text.end()};
}

Outcome deserialize_outcome(std::size_t rank, ByteView bytes) {
  const std::vector<JsonNode> fields = parse_json(std::string(bytes.begin(), bytes.end())).items;
  Outcome outcome{rank, static_cast<Ending>(static_cast<int>(fields.at(0).number)), fields.at(1).number != 0,
                  static_cast<std::size_t>(fields.at(2).number), fields.at(3).text};
  for (const JsonNode& item : fields.at(4).items) {
    Finding& finding = outcome.findings.emplace_back();
    if (const JsonNode& error = item.items.at(0); !error.is_null()) {
      finding.max_error = error.kind == JsonNode::Kind::number ? error.number : std::numeric_limits<double>::infinity();
      finding.tolerance = item.items.at(1).number;
    }
    finding.failure = item.items.at(2).text;
    finding.skip_reason = item.items.at(3).text;
  }
  return outcome;
}

std::vector<CheckResult> judge(const Suite& suite, std::span<const Outcome> outcomes, double timeout_seconds) {
  for (const Outcome& outcome : outcomes) {
    if (outcome.ending == Ending::out_of_memory) {
      throw Error(fmt::format("rank {} ran out of host memory in {}", outcome.rank, outcome.message));
    }
    if (outcome.ending == Ending::device_out_of_memory) {
      throw Error(
        fmt::format("rank {} has too little memory for {}: {}", outcome.rank, suite.feature(), outcome.message));
    }
    if (outcome.ending == Ending::crashed) {
      throw std::logic_error(fmt::format("rank {}: {}", outcome.rank, outcome.message));
    }
  }
  std::vector<Culprit> culprits = find_culprits(outcomes, suite.checks.size(), timeout_seconds);
  for (Culprit& culprit : culprits) {
    // Opening and closing a device belong to no check, so they go to the nearest one that runs.
    while (culprit.check > 0 && !suite.checks[culprit.check].run) {
      --culprit.check;
    }
    while (!suite.checks.at(culprit.check).run) {
      ++culprit.check;
    }
  }
  std::vector<CheckResult> results = skip_all(
    suite,
    culprits.empty() ? "" : fmt::format("not run to its end, since {} failed", suite.checks[culprits[0].check].name));
  for (std::size_t check = 0; check < results.size(); ++check) {
    if (suite.checks[check].run) {
      weigh_findings(results[check], check, outcomes);
    }
  }
  for (const Culprit& culprit : culprits) {
    charge(results[culprit.check], culprit.rank, culprit.reason);
  }
  return results;
}

std::vector<CheckResult> skip_all(const Suite& suite, const std::string& reason) {
  std::vector<CheckResult> results;
  results.reserve(suite.checks.size());
  for (const Check& check : suite.checks) {
    results.push_back({.name = check.name,
                       .shape = check.shape,
                       .reason = check.run ? reason : check.skip_reason,
                       .notes = check.notes});
  }
  return results;
}

}  // namespace trainplan::verify
