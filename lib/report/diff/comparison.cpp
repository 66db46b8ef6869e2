#include "report/diff/comparison.hpp"

#include <algorithm>
#include <map>

#include "flags/convert.hpp"
#include "flags/table.hpp"

namespace trainplan::diff {
namespace {

/// A tool that rewrites JSON may turn 1.0 into 1.
bool means_same(const Value& a, const Value& b) {
  using enum Value::Type;
  if (a.type() == list && b.type() == list) {
    return std::ranges::equal(a.list(), b.list(), means_same);
  }
  if (a.type() == real && b.type() == integer) {
    return means_same(b, a);
  }
  return a.type() == integer && b.type() == real ? static_cast<double>(a.integer()) == b.real() : a == b;
}

/// Two stacks differ by hundreds of flags that neither job uses.
bool is_unused_flag(const Entry& entry, const Snapshot& side) {
  const Stack* stack = side.stack;
  if (entry.section != Section::arguments || stack == nullptr) {
    return false;
  }
  const FlagSpec* chosen = nullptr;
  for (const FlagSpec& spec : all_flag_specs()) {
    if (spec.attribute == entry.name && (chosen == nullptr || (stack->is(spec.stacks) && !stack->is(chosen->stacks)))) {
      chosen = &spec;
    }
  }
  if (chosen == nullptr) {
    return false;
  }
  const Value usual = default_value(*chosen);
  return means_same(entry.value, usual) || (!entry.value.is_truthy() && !usual.is_truthy());
}

using EntryIndex = std::map<std::pair<Section, std::string_view>, const Entry*>;

EntryIndex index_of(const Snapshot& side) {
  EntryIndex index;
  for (const Entry& entry : side.entries) {
    index[{entry.section, entry.name}] = &entry;
  }
  return index;
}

bool counts_alone(const Entry& entry, const Snapshot& side, const Snapshot& other) {
  return entry.needs == Entry::Needs::nothing && (!other.is_from_log || entry.section == Section::arguments) &&
         !is_unused_flag(entry, side);
}

}  // namespace

std::vector<Change> compare(const Snapshot& a, const Snapshot& b) {
  const EntryIndex in_a = index_of(a);
  const EntryIndex in_b = index_of(b);
  std::vector<Change> changes;
  for (const Entry& entry : a.entries) {
    const auto other = in_b.find({entry.section, entry.name});
    if (other == in_b.end()) {
      if (counts_alone(entry, a, b)) {
        changes.push_back({entry.section, entry.name, entry.form, entry.value, std::nullopt});
      }
    } else if ((entry.needs != Entry::Needs::same_stages || a.stages == b.stages) &&
               !means_same(entry.value, other->second->value)) {
      changes.push_back({entry.section, entry.name, entry.form, entry.value, other->second->value});
    }
  }
  for (const Entry& entry : b.entries) {
    if (!in_a.contains({entry.section, entry.name}) && counts_alone(entry, b, a)) {
      changes.push_back({entry.section, entry.name, entry.form, std::nullopt, entry.value});
    }
  }
  std::ranges::stable_sort(changes, {}, [](const Change& change) {
    return std::pair(change.section, change.section == Section::arguments ? std::string_view(change.name) : "");
  });
  return changes;
}

}  // namespace trainplan::diff
