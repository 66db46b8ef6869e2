#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "input/document/reading.hpp"
#include "input/document/variables.hpp"

namespace trainplan::document {

/// Gathers the flag keys of a config's files, where a later key replaces an earlier one, and makes the job's words.
class MergedKeys {
public:
  /// What `key: null` gives.
  enum class Null { nothing, word_none };

  explicit MergedKeys(Reading& reading, Null null = Null::nothing) : m_reading(reading), m_null(null) {}

  /// A flag, or a group of them to any depth.
  void add(const Node::Entry& entry);
  void add_all(const Node& map);
  /// Appends to the launch's argv.
  void write_words(Variables& variables);

private:
  struct Setting {
    Node::Entry entry;
    bool is_replaced = false;
    bool replaces_inherited = false;
  };

  /// One key's value may refer to another's.
  void define_as_variables(Variables& variables) const;

  Reading& m_reading;
  Null m_null;
  std::vector<Setting> m_settings;
  std::unordered_map<std::string, std::size_t> m_by_spelling;
};

}  // namespace trainplan::document
