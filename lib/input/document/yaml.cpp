#include "input/document/yaml.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/yaml_events.hpp"
#include "input/document/yaml_faults.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

constexpr std::string_view k_yaml_blanks = " \t\r\n";
constexpr std::string_view k_core_tag = "tag:yaml.org,2002:";
constexpr std::size_t k_nowhere = std::string_view::npos;

std::size_t end_of(Location where) {
  return std::size_t{where.offset} + where.length;
}

/// Builds nodes from the parser's events, and refuses what is well-formed only by accident.
class TreeBuilder {
public:
  TreeBuilder(const SourceFile& file, std::string_view text, Yaml& result)
      : m_file(file), m_text(text), m_result(result) {}

  void build() {
    YamlEvents events(m_file, m_text);
    while (true) {
      YamlEvent event = events.next();
      switch (event.type) {
        case YamlEvent::Type::document:
          m_document_start = event.where;
          m_anchors.clear();
          break;
        case YamlEvent::Type::alias:
          add_alias(event.where);
          break;
        case YamlEvent::Type::scalar:
          add_scalar(event);
          break;
        case YamlEvent::Type::list:
        case YamlEvent::Type::map:
          open(event);
          break;
        case YamlEvent::Type::close:
          close(event.where);
          break;
        case YamlEvent::Type::end:
          return;
      }
    }
  }

private:
  struct OpenNode {
    Node* node;
    std::string_view anchor;
    Extent extent;
    const Node* key = nullptr;
    Location key_place;
  };

  struct Anchored {
    /// Null until the node is complete.
    const Node* node = nullptr;
    Extent extent;
  };

  [[noreturn]] static void too_large(Location where, std::string message) {
    throw Refusal{finding_at(text_rules::k_config_too_large, where, std::move(message))};
  }

  [[noreturn]] static void malformed(Location where, std::string message, std::string help = {}) {
    throw Refusal{finding_at(text_rules::k_config_syntax, where, std::move(message), std::move(help))};
  }

  static void check_depth(std::size_t depth, Location where) {
    if (depth > limits::k_nesting_depth) {
      too_large(where, fmt::format("groups and lists nest deeper than the limit of {}", limits::k_nesting_depth));
    }
  }

  bool expects_key() const { return !m_open.empty() && m_open.back().node->is_map() && m_open.back().key == nullptr; }

  /// Past blanks and comments.
  std::size_t next_token(std::size_t at) const {
    at = m_text.find_first_not_of(k_yaml_blanks, at);
    while (at != k_nowhere && m_text[at] == '#') {
      at = m_text.find_first_not_of(k_yaml_blanks, m_text.find('\n', at));
    }
    return std::min(at, m_text.size());
  }

  /// Takes the node's anchor and tag, and places it where its content starts.
  OpenNode new_node(Node::Type type, const YamlEvent& event) {
    const bool is_harmless = event.tag.starts_with(k_core_tag) &&
                             is_one_of(event.tag.substr(k_core_tag.size()), "str int float bool null seq map merge");
    if (event.tag.size() > 1 && !is_harmless) {
      malformed(m_file.span(event.where.offset, 1), "this tag has a meaning only for the program that defines it",
                "quote a value that starts with `!`; to include a file, use `extends`");
    }
    std::size_t at = event.where.offset;
    std::string_view anchor;
    for (int left = (event.has_anchor ? 1 : 0) + (event.tag.empty() ? 0 : 1); left > 0 && at < m_text.size(); --left) {
      if (m_text[at] == '&') {
        anchor = anchor_name(m_text.substr(at));
        m_anchors[anchor] = {};
        at = next_token(at + 1 + anchor.size());
      } else {
        at = next_token(m_text.find_first_of(k_yaml_blanks, at));
      }
    }
    Node& node = m_result.nodes.emplace_back(Node{.type = type,
                                                  .where = m_file.span(std::min(at, end_of(event.where)), 0),
                                                  .is_quoted = event.style == YamlEvent::Style::quoted,
                                                  .is_flow = event.style == YamlEvent::Style::flow,
                                                  .has_anchor = event.has_anchor});
    return {&node, anchor};
  }

  void add_alias(Location where) {
    const auto found = m_anchors.find(anchor_name(m_text.substr(where.offset)));
    if (found == m_anchors.end()) {
      malformed(where, "no anchor above has this alias's name", "quote a value that starts with `*`");
    }
    if (found->second.node == nullptr) {
      too_large(where, "this alias stands inside its own anchor, so it expands without end");
    }
    attach(*found->second.node, found->second.extent, where);
  }

  void add_scalar(YamlEvent& event) {
    OpenNode scalar = new_node(Node::Type::scalar, event);
    Node& node = *scalar.node;
    node.text = std::move(event.value);
    std::size_t end = end_of(event.where);
    if (event.style == YamlEvent::Style::block) {
      node.text.erase(node.text.find_last_not_of('\n') + 1);
      end = m_text.find_last_not_of(k_yaml_blanks, end - 1) + 1;
    }
    node.where = m_file.span(node.where.offset, end - node.where.offset);
    if (node.is_quoted) {
      check_quotes(node.where);
    } else if (event.style == YamlEvent::Style::plain && (event.tag.empty() || event.tag.ends_with(":null")) &&
               (node.text.empty() || (!expects_key() && is_one_of(node.text, "~ null Null NULL")))) {
      node.type = Node::Type::null;
    }
    // The parser may put an empty value at whatever comes next.
    if (event.where.length == 0 && !m_open.empty() && m_open.back().key != nullptr) {
      const std::size_t colon = next_token(m_last_end);
      node.where = m_file.span(m_text.substr(colon).starts_with(':') ? colon + 1 : m_last_end, 0);
    }
    scalar.extent.bytes = node.text.size();
    finish(scalar);
  }

  /// A line that is not indented past its key is the next key, which a stray quote further down has swallowed.
  void check_quotes(Location quoted) const {
    if (m_open.empty() || m_open.back().node->is_flow || !contains(quoted.text(), "\n")) {
      return;
    }
    const Location group = m_open.back().node->where;
    const std::size_t column = group.offset - group.line_offset();
    const std::string_view text = m_text.substr(0, m_text.find('\n', end_of(quoted)));
    for (const std::string_view line : split(text.substr(text.find('\n', quoted.offset) + 1), '\n')) {
      if (line.find_first_not_of(' ') <= column && contains(line, ": ")) {
        malformed(m_file.span(quoted.offset, 1), "this quote is never closed");
      }
    }
  }

  void open(const YamlEvent& event) {
    m_open.push_back(new_node(event.type == YamlEvent::Type::list ? Node::Type::list : Node::Type::map, event));
    check_depth(m_open.size(), m_open.back().node->where);
  }

  void close(Location bracket) {
    const OpenNode closed = m_open.back();
    m_open.pop_back();
    Node& node = *closed.node;
    // The pair in `[a: 1]` is a map in flow style, and has no bracket of its own.
    const std::size_t end = node.is_flow && bracket.length > 0 ? end_of(bracket) : m_last_end;
    node.where = m_file.span(node.where.offset, end - node.where.offset);
    if (node.is_map()) {
      settle_entries(node);
    }
    finish(closed);
  }

  /// Applies merge keys, and keeps the last of equal keys as Python's loaders do.
  void settle_entries(Node& map) {
    std::vector<Node::Entry> own;
    std::vector<const Node*> bases;
    std::unordered_map<std::string_view, std::size_t> positions;
    for (const Node::Entry& entry : map.entries) {
      if (entry.key->text == "<<" && !entry.key->is_quoted) {
        for (const Node* base : entry.value->as_list()) {
          if (!base->is_map()) {
            malformed(entry.key->where, "`<<` merges groups of keys only", "write `<<: *name` or `<<: [*a, *b]`");
          }
          bases.push_back(base);
        }
      } else if (const auto [known, is_new] = positions.emplace(entry.key->text, own.size()); is_new) {
        own.push_back(entry);
      } else {
        Node::Entry& earlier = own[known->second];
        if (!have_same_value(*earlier.value, *entry.value)) {
          report(m_result.duplicate_keys, duplicate_key(*earlier.key, *entry.key));
        }
        earlier = entry;
      }
    }
    map.entries.clear();
    for (const Node* base : bases) {
      std::ranges::copy_if(base->entries, std::back_inserter(map.entries),
                           [&](const Node::Entry& entry) { return positions.emplace(entry.key->text, 0).second; });
    }
    map.entries.insert(map.entries.end(), own.begin(), own.end());
  }

  void finish(const OpenNode& done) {
    // An anchor of the same name inside the node is the later one, and stays.
    if (done.node->has_anchor && m_anchors[done.anchor].node == nullptr) {
      m_anchors[done.anchor] = {done.node, done.extent};
    }
    attach(*done.node, done.extent, done.node->where);
  }

  void attach(const Node& node, Extent extent, Location place) {
    m_last_end = end_of(place);
    if (m_open.empty()) {
      m_result.extent.add(extent, place);
      if (!node.is_null()) {
        m_result.documents.push_back({&node, m_document_start});
      }
      return;
    }
    OpenNode& parent = m_open.back();
    parent.extent.add(extent, place);
    check_depth(m_open.size() + extent.depth, place);
    if (parent.node->is_list()) {
      parent.node->items.push_back(&node);
    } else if (parent.key == nullptr) {
      check_key(node, place, parent.node->is_flow);
      parent.key = &node;
      parent.key_place = place;
    } else {
      parent.node->entries.push_back({parent.key, &node});
      m_result.statements.push_back(m_file.span(parent.key_place.offset, m_last_end - parent.key_place.offset));
      parent.key = nullptr;
    }
  }

  void check_key(const Node& key, Location place, bool is_flow) const {
    if (!key.is_scalar()) {
      throw Refusal{syntax_fault(m_file, place.offset, "a key's name was expected here")};
    }
    if (!is_flow) {
      // Every key below it would land in the wrong group.
      if (const auto pasted = find_pasted_character(place.text()); pasted && pasted->retyped.starts_with(' ')) {
        throw Refusal{finding_at(text_rules::k_pasted_character, place,
                                 "this line is indented with " + pasted->description, "indent with plain spaces")};
      }
    } else if (!m_text.substr(next_token(end_of(place))).starts_with(':')) {
      // YAML would take it for a key with no value, and so cut `{split: 9,1,0}` down to 9.
      if (!key.is_quoted && contains(key.text, ":") && !contains(place.text(), "\n")) {
        malformed(place, "the colon after a key needs a space after it", "write `key: value`");
      }
      throw Refusal{syntax_fault(m_file, place.offset, "a key, a colon and a value were expected here")};
    }
  }

  const SourceFile& m_file;
  std::string_view m_text;
  Yaml& m_result;
  std::vector<OpenNode> m_open;
  std::unordered_map<std::string_view, Anchored> m_anchors;
  std::size_t m_last_end = 0;
  Location m_document_start;
};

/// `True` and `yes` are one value, and so are `1e-4` and `0.0001`.
bool are_same_word(std::string_view a, std::string_view b) {
  if (a == b || (truth_of(a) && truth_of(a) == truth_of(b))) {
    return true;
  }
  if (is_python_int(a) && is_python_int(b)) {
    return parse_python_int(a) && parse_python_int(a) == parse_python_int(b);
  }
  return parse_python_float(a) && parse_python_float(a) == parse_python_float(b);
}

std::vector<Node::Entry> sorted_entries(const Node& map) {
  std::vector<Node::Entry> entries = map.entries;
  std::ranges::sort(entries, {}, [](const Node::Entry& entry) -> const std::string& { return entry.key->text; });
  return entries;
}

const Node& absent_node() {
  static const Node absent;
  return absent;
}

}  // namespace

void Extent::add(const Extent& part, Location where) {
  nodes += part.nodes;
  bytes += part.bytes;
  depth = std::max(depth, part.depth + 1);
  if (nodes > limits::k_words || bytes > limits::k_string_bytes) {
    throw Refusal{finding_at(text_rules::k_config_too_large, where,
                             fmt::format("with its aliases expanded, the config passes the limit of {} values or {}",
                                         limits::k_words, format_bytes(limits::k_string_bytes)))};
  }
}

const Node& Node::at(std::string_view key) const {
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return entry.key->text == key; });
  return found == entries.end() ? absent_node() : *found->value;
}

std::vector<const Node*> Node::as_list() const {
  return is_list() || is_null() ? items : std::vector{this};
}

void parse_yaml(const SourceFile& file, std::string_view text, Yaml& result) {
  TreeBuilder(file, text, result).build();
  result.root = result.documents.empty() ? &absent_node() : result.documents.front().root;
  std::ranges::sort(result.statements, {}, &Location::offset);
}

std::optional<bool> truth_of(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (is_one_of(word, "true yes on y 1")) {
    return true;
  }
  return is_one_of(word, "false no off n 0") ? std::optional(false) : std::nullopt;
}

bool have_same_value(const Node& a, const Node& b) {
  if (&a == &b || a.is_null() || b.is_null()) {
    return a.type == b.type;
  }
  if (a.is_scalar() && b.is_scalar()) {
    return are_same_word(a.text, b.text);
  }
  if (a.is_map() != b.is_map()) {
    return false;
  }
  if (a.is_scalar() || b.is_scalar()) {
    // `0,7` and `8 8 100` are lists too.
    const std::string spaced = replace_all((a.is_scalar() ? a : b).text, ",", " ");
    return std::ranges::equal(split_words(spaced), (a.is_list() ? a : b).items, are_same_word, {}, &Node::text);
  }
  const auto same_item = [](const Node* x, const Node* y) { return have_same_value(*x, *y); };
  const auto same_entry = [](const Node::Entry& x, const Node::Entry& y) {
    return x.key->text == y.key->text && have_same_value(*x.value, *y.value);
  };
  return std::ranges::equal(a.items, b.items, same_item) &&
         std::ranges::equal(sorted_entries(a), sorted_entries(b), same_entry);
}

Diagnostic duplicate_key(const Node& first, const Node& last) {
  Diagnostic finding = finding_at(text_rules::k_duplicate_key, last.where,
                                  fmt::format("`{}` is given twice, with different values", abridged(last.text)),
                                  "remove one of the two");
  finding.primary.text = "this one counts";
  finding.related.push_back({first.where, "this one is ignored"});
  return finding;
}

}  // namespace trainplan::document
