#include "flags/flag_set.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "flags/convert.hpp"
#include "flags/keys.hpp"

namespace trainplan {
namespace {

/// A feature may append choices to one of the stack's own flags.
bool has_more_choices(const FlagSpec& spec, const FlagSpec& stock) {
  return spec.spelling == stock.spelling && !stock.choices.empty() && spec.choices.size() > stock.choices.size() &&
         spec.choices.starts_with(stock.choices);
}

}  // namespace

FlagSet::FlagSet(const Stack& stack, const std::vector<std::string_view>& added_groups, Fork fork)
    : m_stack(stack), m_fork(std::move(fork)), m_specs(all_attributes().size()), m_defaults(all_attributes().size()) {
  for (const FlagSpec& spec : all_flag_specs()) {
    if ((spec.stacks & stack.bit) != 0 && m_specs[spec.flag.index] == nullptr) {
      m_specs[spec.flag.index] = &spec;
    }
  }
  std::vector<bool> has_default(m_defaults.size());
  for (const FlagSpec& spec : all_flag_specs()) {
    const FlagSpec*& chosen = m_specs[spec.flag.index];
    if (std::ranges::count(added_groups, spec.group) > 0 &&
        (chosen == nullptr ? find_stock(spec.spelling) == nullptr : has_more_choices(spec, *chosen))) {
      chosen = &spec;
    }
    if (chosen == &spec || (chosen == nullptr && !has_default[spec.flag.index])) {
      m_defaults[spec.flag.index] = default_value(spec);
      has_default[spec.flag.index] = true;
    }
  }
  add_fork_flags();
}

void FlagSet::add_fork_flags() {
  std::map<std::string_view, Flag> stock_attributes;
  for (const FlagSpec* spec : m_fork.flags.empty() ? std::span<const FlagSpec*>() : m_specs) {
    if (spec != nullptr) {
      stock_attributes.emplace(spec->attribute, spec->flag);
    }
  }
  for (ExtraFlag& extra : m_fork.flags) {
    const auto [place, is_new] = m_fork_specs.try_emplace(extra.spelling);
    if (!is_new) {
      continue;
    }
    const FlagSpec* stock = find_stock(extra.spelling);
    const auto shared = stock_attributes.find(extra.attribute);
    const Flag flag = stock != nullptr                   ? stock->flag
                      : shared != stock_attributes.end() ? shared->second
                                                         : Flag{static_cast<std::uint16_t>(m_specs.size())};
    extra.attribute = extra.attribute.empty() ? key_for_spelling(extra.spelling) : extra.attribute;
    const char* switch_default = extra.kind == Kind::On ? "false" : extra.kind == Kind::Off ? "true" : nullptr;
    FlagSpec& spec = place->second;
    spec = {extra.kind,
            flag,
            extra.attribute,
            extra.spelling,
            m_stack.bit,
            "fork",
            extra.default_text ? extra.default_text->c_str() : switch_default,
            extra.choices,
            extra.may_repeat};
    if (flag.index == m_specs.size()) {
      const Value usual = default_value(spec);
      m_specs.push_back(&spec);
      m_defaults.push_back(usual.is_unknown() ? Value() : usual);
    } else if (stock != nullptr && extra.default_text && extra.kind == stock->kind) {
      const bool is_stock_value = stock->is_list() ||
                                  convert_word(*stock, *extra.default_text).fault == Conversion::Fault::none;
      m_defaults[flag.index] = is_stock_value ? default_value(spec)
                                              : Value::unknown("a review of the fork's default for " + extra.spelling);
    }
  }
}

const FlagSpec* FlagSet::find_stock(std::string_view spelling) const {
  for (const FlagSpec* spec : specs_spelled(spelling)) {
    const FlagSpec* chosen = m_specs[spec->flag.index];
    if (chosen == spec || ((spec->stacks & m_stack.bit) != 0 && chosen->spelling != spelling)) {
      return std::ranges::count(m_fork.removed, spelling) == 0 ? spec : nullptr;
    }
  }
  return nullptr;
}

const FlagSpec* FlagSet::find_in_fork(std::string_view spelling) const {
  const auto found = m_fork_specs.find(spelling);
  return found == m_fork_specs.end() ? nullptr : &found->second;
}

const FlagSpec* FlagSet::find(std::string_view spelling) const {
  const FlagSpec* stock = find_stock(spelling);
  return stock != nullptr ? stock : find_in_fork(spelling);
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
    if (spec != nullptr && (m_fork.removed.empty() || find(spec->spelling) != nullptr)) {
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

std::vector<const FlagSpec*> FlagSet::all_specs() const {
  std::vector<const FlagSpec*> specs;
  for (const FlagSpec& spec : all_flag_specs()) {
    if (find(spec.spelling) == &spec) {
      specs.push_back(&spec);
    }
  }
  for (const auto& [spelling, spec] : m_fork_specs) {
    if (find(spelling) == &spec) {
      specs.push_back(&spec);
    }
  }
  return specs;
}

}  // namespace trainplan
