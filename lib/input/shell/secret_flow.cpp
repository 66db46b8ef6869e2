#include "input/shell/secret_flow.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace trainplan::shell {
namespace {

void add_holder(const Text& text, std::vector<Secret>& secrets, Budget& budget) {
  std::uint16_t previous = 0;
  for (const Text::Run& run : text.runs()) {
    if (run.secret == 0 || std::exchange(previous, run.secret) == run.secret) {
      continue;
    }
    std::vector<std::string>& holders = secrets[run.secret - 1U].holders;
    if (holders.size() < Secret::k_most_holders) {
      budget.spend(2 * text.size());
      // A word shows its unset variables or leaves them out.
      holders.push_back(text.shown());
      if (text.unset() != nullptr) {
        holders.push_back(text.value());
      }
    }
  }
}

}  // namespace

void note_secret(std::string_view name, bool is_exported, Text& value, Trace& trace) {
  constexpr std::size_t k_longest_secret = 8192;
  if (value.size() > k_longest_secret || !may_name_secret(name) || value.unknown() != nullptr) {
    return;
  }
  std::string bytes = value.value();
  if (bytes.size() < k_shortest_secret || looks_like_flag(bytes) ||
      !(is_exported ? is_secret(name, bytes) : is_unexported_secret(name, bytes))) {
    return;
  }
  auto known = std::ranges::find(trace.secrets, bytes, &Secret::value);
  if (known == trace.secrets.end()) {
    if (trace.secrets.size() == k_most_known_secrets) {
      return;
    }
    known = trace.secrets.insert(known, {std::string(name), std::move(bytes)});
    for (const Text::Run& run : value.runs()) {
      if (run.source && run.unknown == nullptr) {
        known->places.push_back(run.source);
      }
    }
  }
  value.mark_secret(static_cast<std::uint16_t>(known - trace.secrets.begin() + 1));
}

std::vector<Secret> secrets_at(const Call& call, const Trace& trace, Budget& budget) {
  for (const Secret& secret : trace.secrets) {
    budget.spend(sizeof(Secret) + secret.value.size() + secret.places.size() * sizeof(Location));
  }
  std::vector<Secret> secrets = trace.secrets;
  for (const Field& field : call.fields) {
    add_holder(field.text, secrets, budget);
  }
  for (const auto& [name, value] : call.env) {
    add_holder(value, secrets, budget);
  }
  std::ranges::stable_partition(secrets, [](const Secret& secret) { return !secret.holders.empty(); });
  return secrets;
}

}  // namespace trainplan::shell
