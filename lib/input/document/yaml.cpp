#include "input/document/yaml.hpp"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <sstream>
#include <unordered_map>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/plain_runs.hpp"
#include "input/document/yaml_faults.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

constexpr std::string_view k_yaml_blanks = " \t\r\n";
constexpr std::size_t k_nowhere = std::string_view::npos;

std::size_t end_of(Location where) {
  return std::size_t{where.offset} + where.length;
}

/// Builds nodes from yaml-cpp's events, and refuses the malformed text that yaml-cpp lets through.
class TreeBuilder final : public YAML::EventHandler {
public:
  TreeBuilder(const SourceFile& file, std::string_view text, PlainRuns runs, Yaml& result)
      : m_file(file), m_text(text), m_runs(std::move(runs)), m_result(result) {}

  /// False if the runs could not be cut after all.
  bool build() {
    std::istringstream stream("\n" + m_runs.text());
    try {
      YAML::Parser parser(stream);
      while (parser.HandleNextDocument(*this)) {
      }
    } catch (const YAML::Exception& error) {
      throw Refusal{syntax_fault(m_file, offset_of(error.mark), error.msg)};
    }
    return m_runs.all_restored();
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    const std::size_t start = std::min(offset_of(mark), m_text.size());
    // yaml-cpp starts a new document at any text left over, and at a stray comma does so for ever.
    const bool is_marked = m_text.substr(start).starts_with("---") || m_text.substr(start).starts_with("...") ||
                           contains(m_text.substr(std::min(m_last_end, start), start - std::min(m_last_end, start)),
                                    "\n...");
    if (m_document_start != k_nowhere && (!is_marked || start == m_document_start)) {
      throw Refusal{syntax_fault(m_file, start, "this text belongs to no key; check its indentation")};
    }
    m_document_start = start;
    m_anchors.clear();
  }

  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node& node = new_node(Node::Type::null, m_last_end, anchor);
    // An empty value has the mark of whatever comes next.
    const std::size_t start = content_start(mark);
    const std::size_t end = std::min(m_text.find_first_of(" \t\r\n,]}:", start), m_text.size());
    const std::string_view word = m_text.substr(start, end - start);
    if ((word == "~" || to_lower(word) == "null") && m_text.substr(end).starts_with(':') == expects_key()) {
      node.type = expects_key() ? Node::Type::scalar : Node::Type::null;
      node.text = word;
      node.where = m_file.span(start, word.size());
    }
    finish(node, anchor, {});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const std::size_t start = offset_of(mark);
    const Location where = m_file.span(start, m_text.find_first_of(" \t\r\n,]}", start) - start);
    const auto found = m_anchors.find(anchor);
    if (found == m_anchors.end()) {
      too_large(where, "this alias stands inside its own anchor, so it expands without end");
    }
    attach(*found->second.first, found->second.second, where);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_tag(mark, tag);
    if (expects_key() && !m_open.back().is_flow && restore_run(mark)) {
      return;
    }
    const std::size_t start = content_start(mark);
    Node& node = new_node(Node::Type::scalar, start, anchor);
    const char first = start < m_text.size() && tag != "?" ? m_text[start] : ' ';
    node.text = value;
    node.is_quoted = first == '"' || first == '\'';
    if (first == '|' || first == '>') {
      node.text.erase(node.text.find_last_not_of('\n') + 1);
    }
    node.where = m_file.span(start, (node.is_quoted ? quoted_end(start) : unquoted_end(start, node.text)) - start);
    finish(node, anchor, {.bytes = value.size()});
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open(Node::Type::list, mark, tag, anchor, style);
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open(Node::Type::map, mark, tag, anchor, style);
  }

  void OnSequenceEnd() override { close(']'); }
  void OnMapEnd() override { close('}'); }

private:
  struct OpenNode {
    Node* node;
    YAML::anchor_t anchor;
    bool is_flow;
    Extent extent;
    const Node* key = nullptr;
    Location key_place;
  };

  /// The parser reads one line end more, in front, so that it never takes the first bytes for a byte order mark.
  static std::size_t parsed_offset_of(const YAML::Mark& mark) {
    return static_cast<std::size_t>(std::max(mark.pos, 1) - 1);
  }
  std::size_t offset_of(const YAML::Mark& mark) const { return m_runs.whole_offset(parsed_offset_of(mark)); }

  bool restore_run(const YAML::Mark& mark) {
    const auto scalars = m_runs.restore(parsed_offset_of(mark));
    for (const std::string_view scalar : scalars) {
      const auto start = static_cast<std::size_t>(scalar.data() - m_text.data());
      Node& node = new_node(Node::Type::scalar, start, YAML::NullAnchor);
      node.text = scalar;
      node.where = m_file.span(start, scalar.size());
      finish(node, YAML::NullAnchor, {.bytes = scalar.size()});
    }
    return !scalars.empty();
  }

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

  /// A mark points at a node's anchor or tag, if it has one.
  std::size_t content_start(const YAML::Mark& mark) const {
    std::size_t at = std::min(offset_of(mark), m_text.size());
    for (int i = 0; i < 2 && at < m_text.size() && (m_text[at] == '&' || m_text[at] == '!'); ++i) {
      at = next_token(m_text.find_first_of(" \t\r\n,]}", at));
    }
    return at;
  }

  std::size_t quoted_end(std::size_t start) const {
    const char quote = m_text[start];
    const Location key = m_open.empty() ? Location{} : m_open.back().key_place;
    const std::size_t column = key ? key.offset - key.line_offset() : 0;
    for (std::size_t at = start + 1; at < m_text.size(); ++at) {
      if (quote == '"' ? m_text[at] == '\\' : m_text.substr(at).starts_with("''")) {
        ++at;
      } else if (m_text[at] == quote) {
        return at + 1;
      } else if (m_text[at] == '\n' && !m_open.empty() && !m_open.back().is_flow) {
        // A line that is not indented further is the next key, which a stray quote below would swallow.
        const std::size_t next = m_text.find_first_not_of(' ', at + 1);
        if (next != k_nowhere && next - at - 1 <= column && contains(m_file.span(next, 0).line_text(), ": ")) {
          break;
        }
      }
    }
    malformed(m_file.span(start, 1), "this quote is never closed");
  }

  /// Folding changes only the blanks of a scalar, so its other bytes can be counted off in the source.
  std::size_t unquoted_end(std::size_t start, std::string_view value) const {
    if (m_text.substr(start).starts_with(value)) {
      return start + value.size();
    }
    std::size_t at = start;
    if (m_text.substr(at).starts_with('|') || m_text.substr(at).starts_with('>')) {
      at = std::min(m_text.find('\n', at), m_text.size());
    }
    for (const char c : value) {
      if (k_yaml_blanks.find(c) == k_nowhere) {
        at = std::min(m_text.find_first_not_of(k_yaml_blanks, at), m_text.size() - 1) + 1;
      }
    }
    return at;
  }

  void check_tag(const YAML::Mark& mark, const std::string& tag) const {
    constexpr std::string_view k_core = "tag:yaml.org,2002:";
    constexpr std::string_view k_harmless[] = {"str", "int", "float", "bool", "null", "seq", "map", "merge"};
    if (tag.size() > 1 && !(tag.starts_with(k_core) && std::ranges::count(k_harmless, tag.substr(k_core.size())) > 0)) {
      malformed(m_file.span(offset_of(mark), 1), "this tag has a meaning only for the program that defines it",
                "quote a value that starts with `!`; to include a file, use `extends`");
    }
  }

  void check_indent(std::size_t start) const {
    const std::size_t before = start == 0 ? k_nowhere : m_text.find_last_not_of(" \t", start - 1);
    if (before == k_nowhere || m_text[before] == '\n') {
      if (const std::size_t tab = m_text.substr(0, start).find('\t', before + 1); tab != k_nowhere) {
        throw Refusal{tab_fault(m_file.span(tab, 1))};
      }
    }
  }

  Node& new_node(Node::Type type, std::size_t start, YAML::anchor_t anchor) {
    return m_result.nodes.emplace_back(
      Node{.type = type, .where = m_file.span(start, 0), .has_anchor = anchor != YAML::NullAnchor});
  }

  void open(Node::Type type, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
            YAML::EmitterStyle::value style) {
    check_tag(mark, tag);
    Node& node = new_node(type, content_start(mark), anchor);
    check_depth(m_open.size() + 1, node.where);
    const bool is_flow = style == YAML::EmitterStyle::Flow;
    m_last_end = node.where.offset + (is_flow ? 1 : 0);
    m_open.push_back({&node, anchor, is_flow});
  }

  void close(char bracket) {
    const OpenNode closed = m_open.back();
    m_open.pop_back();
    Node& node = *closed.node;
    std::size_t end = std::max<std::size_t>(m_last_end, node.where.offset);
    if (closed.is_flow) {
      std::size_t at = next_token(end);
      while (at < m_text.size() && (m_text[at] == ',' || m_text[at] == ':')) {
        at = next_token(at + 1);
      }
      end = at < m_text.size() && m_text[at] == bracket ? at + 1 : end;
    }
    node.where = m_file.span(node.where.offset, end - node.where.offset);
    if (node.is_map()) {
      settle_entries(node);
    }
    finish(node, closed.anchor, closed.extent);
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

  void finish(const Node& node, YAML::anchor_t anchor, Extent extent) {
    if (anchor != YAML::NullAnchor) {
      m_anchors[anchor] = {&node, extent};
    }
    attach(node, extent, node.where);
  }

  void attach(const Node& node, Extent extent, Location place) {
    m_last_end = std::max(m_last_end, end_of(place));
    if (m_open.empty()) {
      m_result.extent.add(extent, place);
      set_root(node);
      return;
    }
    OpenNode& parent = m_open.back();
    parent.extent.add(extent, place);
    check_depth(m_open.size() + extent.depth, place);
    if (parent.node->is_list()) {
      if (!parent.is_flow && parent.node->items.empty()) {
        check_indent(parent.node->where.offset);
      }
      parent.node->items.push_back(&node);
    } else if (parent.key == nullptr) {
      check_key(node, place, parent.is_flow);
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
      // Between braces, a lost comma shows as a colon that has no key.
      throw Refusal{
        syntax_fault(m_file, next_token(place.offset),
                     is_flow && key.is_null() ? YAML::ErrorMsg::END_OF_MAP_FLOW : "a key's name was expected here")};
    }
    if (!is_flow) {
      check_indent(place.offset);
      // Every key below it would land in the wrong group.
      if (const auto pasted = find_pasted_character(place.text()); pasted && pasted->retyped.starts_with(' ')) {
        throw Refusal{finding_at(text_rules::k_pasted_character, place,
                                 "this line is indented with " + pasted->description, "indent with plain spaces")};
      }
    }
    if (!m_text.substr(next_token(end_of(place))).starts_with(':') || contains(place.text(), "\n")) {
      if (is_flow && !key.is_quoted && contains(key.text, ":") && !contains(place.text(), "\n")) {
        malformed(place, "the colon after a key needs a space after it", "write `key: value`");
      }
      // yaml-cpp makes a key of the last item of a list that is never closed.
      const OpenNode* outer = m_open.size() > 1 ? &m_open[m_open.size() - 2] : nullptr;
      const bool is_in_list = outer != nullptr && outer->is_flow && outer->node->is_list();
      throw Refusal{
        syntax_fault(m_file, place.offset,
                     is_in_list ? YAML::ErrorMsg::END_OF_SEQ_FLOW : "a key, a colon and a value were expected here")};
    }
  }

  void set_root(const Node& node) {
    if (m_result.root == nullptr || m_result.root->is_null()) {
      m_result.root = &node;
    } else if (!node.is_null()) {
      throw Refusal{finding_at(text_rules::k_several_documents, m_file.span(m_document_start, 3),
                               "a second YAML document starts here",
                               "remove the `---`, or give each job a file of its own and share keys with `extends`")};
    }
  }

  const SourceFile& m_file;
  std::string_view m_text;
  PlainRuns m_runs;
  Yaml& m_result;
  std::vector<OpenNode> m_open;
  std::unordered_map<YAML::anchor_t, std::pair<const Node*, Extent>> m_anchors;
  std::size_t m_last_end = 0;
  std::size_t m_document_start = k_nowhere;
};

/// A fault is left for the whole text to show, and a large file is not worth the risk of reading it twice.
bool parse_with_runs_cut(const SourceFile& file, std::string_view text, Yaml& result) {
  constexpr std::size_t k_most_bytes = std::size_t{64} << 10;
  Yaml attempt;
  try {
    if (text.size() > k_most_bytes || !TreeBuilder(file, text, PlainRuns(text), attempt).build()) {
      return false;
    }
  } catch (const Refusal&) {
    return false;
  }
  result = std::move(attempt);
  return true;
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
  // yaml-cpp takes U+0004 for the end of the file.
  const auto control = std::ranges::find_if(
    text, [](char c) { return static_cast<unsigned char>(c) < ' ' && k_yaml_blanks.find(c) == k_nowhere; });
  if (control != text.end()) {
    throw Refusal{
      finding_at(text_rules::k_config_syntax, file.span(static_cast<std::size_t>(control - text.begin()), 1),
                 fmt::format("this line holds the control character U+{:04X}", int{*control}), "remove it")};
  }
  if (!parse_with_runs_cut(file, text, result)) {
    TreeBuilder(file, text, PlainRuns::uncut(text), result).build();
  }
  if (result.root == nullptr) {
    result.root = &absent_node();
  }
  std::ranges::sort(result.statements, {}, &Location::offset);
}

bool have_same_value(const Node& a, const Node& b) {
  const auto same_item = [](const Node* x, const Node* y) { return have_same_value(*x, *y); };
  const auto same_entry = [](const Node::Entry& x, const Node::Entry& y) {
    return x.key->text == y.key->text && have_same_value(*x.value, *y.value);
  };
  return &a == &b || (a.type == b.type && a.text == b.text && std::ranges::equal(a.items, b.items, same_item) &&
                      std::ranges::equal(a.entries, b.entries, same_entry));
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
