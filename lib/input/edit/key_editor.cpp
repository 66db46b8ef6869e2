#include "input/edit/key_editor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/ascii.hpp"
#include "base/json_tree.hpp"
#include "base/json_writer.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/keys.hpp"
#include "input/document/findings.hpp"
#include "input/document/yaml.hpp"
#include "input/edit/lines.hpp"

namespace trainplan::edit {
namespace {

using document::Node;

/// A key with its value, in the group where it is written.
struct Statement {
  const Node* group;
  const Node* key;
  const Node* value;
  Location whole;

  /// The value is that of an anchor elsewhere.
  bool is_alias() const { return value->where.offset < whole.offset; }
  bool is_json() const { return group->is_flow && key->where.text().starts_with('"'); }
  /// From after the colon.
  Location after_colon() const {
    return between(whole, std::min(whole.file->text.find(':', key->where.end()) + 1, whole.end()), whole.end());
  }
};

std::vector<Statement> statements_in(const SourceFile& file, document::Yaml& yaml) {
  try {
    document::parse_yaml(file, file.text, yaml);
  } catch (const document::Refusal&) {
    return {};
  }
  std::map<std::size_t, Statement> by_offset;
  for (const Node& group : yaml.nodes) {
    for (const auto& [key, value] : group.entries) {
      // A merge key copies entries into a group that is written later.
      if (key->where.offset >= group.where.offset && !value->is_map()) {
        by_offset[key->where.offset] = {&group, key, value};
      }
    }
  }
  std::vector<Statement> statements;
  for (const Location& whole : yaml.statements) {
    if (const auto found = by_offset.find(whole.offset); found != by_offset.end()) {
      statements.emplace_back(found->second).whole = whole;
    }
  }
  return statements;
}

/// The flag as a key, with the dashes or underscores that the group's other keys have.
std::string key_like(const Statement& other, std::string_view spelling) {
  if (other.key->text.starts_with("--")) {
    return std::string(spelling);
  }
  const auto count_with = [&](std::string_view separator) {
    return std::ranges::count_if(other.group->entries,
                                 [&](const Node::Entry& entry) { return contains(entry.key->text, separator); });
  };
  return count_with("-") > count_with("_") ? std::string(spelling.substr(2)) : key_for_spelling(spelling);
}

std::string quoted_like(const Node& other, std::string_view key) {
  return fmt::format("{0}{1}{0}", other.where.text().substr(0, other.is_quoted ? 1 : 0), key);
}

/// Without quotes only where every parser reads it as it is meant.
std::string scalar_for(std::string_view text, bool is_json) {
  const auto is_plain = [](char c) { return is_name_character(c) || c == '.' || c == '/' || c == '-'; };
  const bool is_literal = !text.empty() && (is_digit(text.back()) || text == "true" || text == "false") &&
                          is_valid_json(text);
  const bool is_word = !text.empty() && is_letter(text.front()) && std::ranges::all_of(text, is_plain) &&
                       !is_one_of(to_lower(text), "null yes no on off y n");
  return std::string(is_literal || (is_word && !is_json) ? text : trim(JsonWriter().value(text).finish()));
}

TextEdit replacement_of_value(const Statement& statement, std::string_view value) {
  const Node& old = *statement.value;
  if (statement.is_alias() || old.where.length == 0 || (old.is_list() && !old.is_flow)) {
    return {statement.after_colon(), fmt::format(" {}", value)};
  }
  return {old.where, std::string(value)};
}

TextEdit removal_of(const Statement& statement) {
  const Location& whole = statement.whole;
  const Surroundings around(whole);
  if (statement.group->where == whole) {
    return {whole, "{}"};
  }
  if (!statement.group->is_flow) {
    return {around.rest().empty() ? around.whole_lines() : around.with_blanks_after(), ""};
  }
  const std::string_view text = whole.file->text;
  if (around.rest().starts_with(',')) {
    const Surroundings with_comma(between(whole, whole.offset, text.find(',', whole.end()) + 1));
    const bool fills_line = with_comma.starts_line() && with_comma.rest().empty();
    return {fills_line ? with_comma.whole_lines() : with_comma.with_blanks_after(), ""};
  }
  const std::size_t previous = text.find_last_not_of(" \t\r\n", whole.offset - 1);
  return {text[previous] == ',' ? between(whole, previous, whole.end()) : whole, ""};
}

TextEdit entry_after(const Statement& neighbour, std::string_view entry) {
  const Surroundings around(neighbour.whole);
  const SourceFile& file = *neighbour.whole.file;
  if (!neighbour.group->is_flow) {
    return {file.span(around.after.end(), 0),
            fmt::format("{}{:{}}{}", around.line_break(), "", around.before.length, entry)};
  }
  const std::string gap = around.starts_line() ? fmt::format("{}{}", around.line_break(), around.indent()) : " ";
  return {file.span(neighbour.whole.end(), 0), fmt::format(",{}{}", gap, entry)};
}

class KeyEditor final : public Editor {
public:
  explicit KeyEditor(const Launch& launch) : m_launch(launch) {}

  Revisions set(Given given, const Setting& setting) const override {
    const Statement* statement = statement_of(given.front());
    if (statement == nullptr) {
      return {};
    }
    return with_override(revisions_of_value(*statement, setting), *statement, setting.spelling,
                         [&](bool is_json) { return value_for(setting, is_json); });
  }

  Revisions add(const Setting& setting, Given neighbour) const override {
    const Statement* other = statement_of(neighbour.front());
    if (other == nullptr) {
      return {};
    }
    // A key that is false or null gives no word, and must not be written a second time.
    Revisions revisions;
    const std::string wanted = spelling_for_key(setting.spelling);
    for (const SourceFile* file : {m_launch.where.file, other->whole.file}) {
      for (const Statement& statement : statements_of(*file)) {
        if (spelling_for_key(statement.key->text) != wanted) {
          continue;
        }
        std::ranges::move(revisions_of_value(statement, setting), std::back_inserter(revisions));
        if (statement.group == other->group) {
          return revisions;
        }
      }
    }
    const std::string key = key_like(*other, setting.spelling);
    const std::string value = value_for(setting, other->is_json());
    revisions.push_back({fmt::format("add `{}: {}`", key, value),
                         {entry_after(*other, fmt::format("{}: {}", quoted_like(*other->key, key), value))}});
    return with_override(std::move(revisions), *other, setting.spelling,
                         [&](bool is_json) { return value_for(setting, is_json); });
  }

  Revisions remove(Given given) const override {
    const Statement* statement = statement_of(given.front());
    if (statement == nullptr) {
      return {};
    }
    // Without the key, one that it replaces would count.
    const std::string_view off = given.size() == 1 && statement->value->text == "true" ? "false" : "null";
    return with_override({{fmt::format("remove {}", statement->key->text), {removal_of(*statement)}},
                          {title_for(*statement, off), {replacement_of_value(*statement, off)}}},
                         *statement, spelling_in(given.front()), [&](bool) { return std::string(off); });
  }

  Revisions respell(const Word& flag, std::string_view spelling) const override {
    const Statement* statement = statement_of(flag);
    if (statement == nullptr) {
      return {};
    }
    const std::string key = key_like(*statement, spelling);
    return {{fmt::format("write {}", key), {{statement->key->where, quoted_like(*statement->key, key)}}}};
  }

private:
  struct ParsedFile {
    document::Yaml yaml;
    std::vector<Statement> statements;
  };

  static std::string title_for(const Statement& statement, std::string_view value) {
    return fmt::format("set `{}: {}`", statement.key->text, value);
  }

  const std::vector<Statement>& statements_of(const SourceFile& file) const {
    const auto [parsed, is_new] = m_files.try_emplace(&file);
    if (is_new) {
      parsed->second.statements = statements_in(file, parsed->second.yaml);
    }
    return parsed->second.statements;
  }

  /// A word such as `--name=-1` has the place of its value.
  const Statement* statement_of(const Word& flag) const {
    const std::vector<Statement>& statements = statements_of(*flag.where.file);
    const auto found = std::ranges::find_if(statements, [&](const Statement& statement) {
      return statement.key->where == flag.where || statement.value->where == flag.where;
    });
    return found == statements.end() ? nullptr : &*found;
  }

  /// A key of a base config can also be overridden after the last flag of the launch's own.
  Revisions with_override(Revisions revisions, const Statement& statement, std::string_view spelling,
                          const auto& value_in_format) const {
    const auto last = std::find_if(m_launch.argv.rbegin(), m_launch.argv.rend(), [&](const Word& word) {
      return word.where.file == m_launch.where.file && word.text.starts_with("--");
    });
    const Statement* own = last == m_launch.argv.rend() ? nullptr : statement_of(*last);
    if (own != nullptr && statement.whole.file != m_launch.where.file) {
      const std::string key = key_like(*own, spelling);
      const std::string value = value_in_format(own->is_json());
      revisions.push_back({fmt::format("add `{}: {}`", key, value),
                           {entry_after(*own, fmt::format("{}: {}", quoted_like(*own->key, key), value))}});
    }
    return revisions;
  }

  /// MODEL_ARGS has no lists: its runner splits a value on blanks.
  bool writes_list(const Setting& setting) const {
    return setting.is_list && m_launch.spelling == Launch::Spelling::keys;
  }

  static std::string items_of(const Setting& setting, bool is_json, std::string_view separator) {
    std::vector<std::string> items;
    items.reserve(setting.values.size());
    for (const std::string& value : setting.values) {
      items.push_back(scalar_for(value, is_json));
    }
    return join(items, separator);
  }

  std::string value_for(const Setting& setting, bool is_json) const {
    if (setting.values.empty()) {
      return "true";
    }
    return writes_list(setting) ? fmt::format("[{}]", items_of(setting, is_json, ", "))
                                : scalar_for(join(setting.values, " "), is_json);
  }

  Revisions revisions_of_value(const Statement& statement, const Setting& setting) const {
    const Node& old = *statement.value;
    const std::string value = value_for(setting, statement.is_json());
    const std::string title = title_for(statement, value);
    Revisions revisions;
    if (old.is_list() && !old.is_flow && writes_list(setting)) {
      const Surroundings around(old.where);
      const std::string next_item = fmt::format("{}{}- ", around.line_break(), around.indent());
      revisions.push_back({title, {{old.where, "- " + items_of(setting, false, next_item)}}});
    } else if (statement.is_alias()) {
      revisions.push_back(
        {fmt::format("set {} to {} on line {}", trim(statement.after_colon().text()), value, old.where.line()),
         {{old.where, value}}});
    }
    revisions.push_back({title, {replacement_of_value(statement, value)}});
    return revisions;
  }

  const Launch& m_launch;
  /// Each is parsed when it is first edited.
  mutable std::map<const SourceFile*, ParsedFile> m_files;
};

}  // namespace

std::unique_ptr<Editor> key_editor(const Launch& launch) {
  return std::make_unique<KeyEditor>(launch);
}

}  // namespace trainplan::edit
