#include "input/document/merged_keys.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/findings.hpp"
#include "input/document/key_writer.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

bool names_variable(const Node& value) {
  return contains(value.text, "$") ||
         std::ranges::any_of(value.items, [](const Node* item) { return names_variable(*item); });
}

}  // namespace

void MergedKeys::add_all(const Node& map) {
  for (const Node::Entry& entry : map.entries) {
    add(entry);
  }
}

void MergedKeys::add(const Node::Entry& entry) {
  const auto& [key, value] = entry;
  if (value->is_map()) {
    // A group may have a flag's name, such as `optimizer`.
    const auto flag = flag_for_key(key->text, m_reading.options().extra_flags);
    if (!flag || !takes_json(*flag)) {
      add_all(*value);
      return;
    }
  }
  if (m_settings.size() >= limits::k_config_keys) {
    throw Refusal{finding_at(text_rules::k_config_too_large, key->where,
                             fmt::format("the config has more than the limit of {} keys", limits::k_config_keys))};
  }
  Setting setting{entry};
  const auto [known, is_new] = m_by_spelling.emplace(spelling_for_key(key->text), m_settings.size());
  if (!is_new) {
    Setting& earlier = m_settings[known->second];
    const bool is_inherited = earlier.entry.key->where.file != key->where.file;
    if (!is_inherited && value->is_null() && value->where.length == 0) {
      return;  // An empty group that has a flag's name.
    }
    if (!is_inherited && !earlier.entry.value->is_null() && !have_same_value(*earlier.entry.value, *value)) {
      report(m_reading.launch().diagnostics, duplicate_key(*earlier.entry.key, *key));
    }
    earlier.is_replaced = true;
    setting.replaces_inherited = is_inherited;
    known->second = m_settings.size();
  }
  m_settings.push_back(setting);
}

void MergedKeys::define_as_variables(Variables& variables) const {
  for (const Setting& setting : m_settings) {
    const auto& [key, value] = setting.entry;
    if (!setting.is_replaced && value->is_scalar() && !contains(value->text, "${")) {
      variables.define(key_for_spelling(spelling_for_key(key->text)), value->text);
    }
  }
}

void MergedKeys::write_words(Variables& variables) {
  if (std::ranges::any_of(m_settings, [](const Setting& setting) { return names_variable(*setting.entry.value); })) {
    define_as_variables(variables);
  }
  m_reading.launch().argv.reserve(2 * m_settings.size());
  for (const Setting& setting : m_settings) {
    const auto& [key, value] = setting.entry;
    const bool is_written_null = value->is_null() && value->where.length > 0;
    if (setting.is_replaced || (is_written_null && setting.replaces_inherited && m_null == Null::nothing)) {
      continue;
    }
    if (value->is_null() && m_null == Null::word_none) {
      const Node none{.type = Node::Type::scalar, .where = is_written_null ? value->where : key->where, .text = "None"};
      write_key(*key, none, variables, m_reading);
    } else {
      write_key(*key, *value, variables, m_reading);
    }
  }
}

}  // namespace trainplan::document
