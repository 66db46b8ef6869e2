#include "flags/flag_set.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "flags/convert.hpp"
#include "flags/keys.hpp"

namespace trainplan {

FlagSet::FlagSet(const Stack& stack, const std::vector<std::string_view>& added_groups,
                 const std::vector<ExtraFlag>& extra_flags)
    : m_stack(stack), m_specs(all_attributes().size()), m_defaults(all_attributes().size()) {
  for (const FlagSpec& spec : all_flag_specs()) {
    if ((spec.stacks & stack.bit) != 0 && m_specs[spec.flag.index] == nullptr) {
      m_specs[spec.flag.index] = &spec;
    }
  }
  std::vector<bool> has_default(m_defaults.size());
  for (const FlagSpec& spec : all_flag_specs()) {
    const FlagSpec*& chosen = m_specs[spec.flag.index];
    if (chosen == nullptr && std::ranges::count(added_groups, spec.group) > 0 && find(spec.spelling) == nullptr) {
      chosen = &spec;
    }
    if (chosen == &spec || (chosen == nullptr && !has_default[spec.flag.index])) {
      m_defaults[spec.flag.index] = default_value(spec);
      has_default[spec.flag.index] = true;
    }
  }

  // The specs point into these two, which therefore must not grow.
  m_extra_names.reserve(2 * extra_flags.size());
  m_extra_specs.reserve(extra_flags.size());
  for (const ExtraFlag& extra : extra_flags) {
    if (find(extra.spelling) != nullptr) {
      continue;
    }
    const std::string& spelling = m_extra_names.emplace_back(extra.spelling);
    const std::string& attribute = m_extra_names.emplace_back(key_for_spelling(spelling));
    const char* default_text = extra.kind == Kind::On ? "false" : extra.kind == Kind::Off ? "true" : nullptr;
    const Flag flag{static_cast<std::uint16_t>(m_specs.size())};
    m_extra_specs.push_back({extra.kind, flag, attribute, spelling, stack.bit, "project", default_text, {}});
    m_specs.push_back(&m_extra_specs.back());
    m_defaults.push_back(default_value(m_extra_specs.back()));
  }
}

const FlagSpec* FlagSet::find(std::string_view spelling) const {
  for (const FlagSpec* spec : specs_spelled(spelling)) {
    if ((spec->stacks & m_stack.bit) != 0 || m_specs[spec->flag.index] == spec) {
      return spec;
    }
  }
  const auto extra = std::ranges::find(m_extra_specs, spelling, &FlagSpec::spelling);
  return extra == m_extra_specs.end() ? nullptr : &*extra;
}

std::string_view FlagSet::meant_by(std::string_view spelling) const {
  constexpr std::size_t k_most_kept = 4096;
  if (!specs_spelled(spelling).empty()) {
    const std::string_view renamed = other_name_of(spelling);
    return find(renamed) != nullptr ? renamed : std::string_view();
  }
  const std::lock_guard lock(m_mutex);
  if (const auto known = m_meant_by.find(spelling); known != m_meant_by.end()) {
    return known->second;
  }
  const std::string_view meant = nearest_to(spelling);
  if (m_meant_by.size() < k_most_kept) {
    m_meant_by.emplace(spelling, meant);
  }
  return meant;
}

std::string_view FlagSet::nearest_to(std::string_view spelling) const {
  const std::string tidy = spelling_for_key(spelling);
  std::vector<std::string_view> known;
  known.reserve(m_specs.size());
  std::vector<std::string_view> completions;
  for (const FlagSpec* spec : m_specs) {
    if (spec != nullptr) {
      known.push_back(spec->spelling);
      if (spec->spelling.starts_with(tidy)) {
        completions.push_back(spec->spelling);
      }
    }
  }
  return completions.size() == 1 ? completions.front() : nearest(tidy, known);
}

const FlagSpec* FlagSet::switch_for(Flag flag, bool value) const {
  const auto is_meant = [&](const FlagSpec& spec) {
    return spec.flag == flag && spec.kind == (value ? Kind::On : Kind::Off) && find(spec.spelling) == &spec;
  };
  const auto found = std::ranges::find_if(all_flag_specs(), is_meant);
  return found == all_flag_specs().end() ? nullptr : &*found;
}

std::string_view FlagSet::spelling_of(Flag flag) const {
  if (const FlagSpec* spec = spec_of(flag)) {
    return spec->spelling;
  }
  const auto elsewhere = std::ranges::find(all_flag_specs(), flag, &FlagSpec::flag);
  return elsewhere == all_flag_specs().end() ? all_attributes()[flag.index].name : elsewhere->spelling;
}

}  // namespace trainplan
