#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/diagnostic.hpp"

namespace trainplan::document {

/// A value in a YAML or JSON file. Scalars keep their own text: `1e-4` and `100,0,0` are never converted.
struct Node {
  enum class Type { null, scalar, list, map };

  struct Entry {
    const Node* key;
    const Node* value;
  };

  Type type = Type::null;
  /// Its exact bytes: with its quotes, its brackets or the `|` of a block, and without its anchor or tag. A block
  /// collection ends with its last value. An empty value has length 0, and stands right after its colon or dash.
  Location where;
  std::string text;
  bool is_quoted = false;
  /// A list or map that is written between brackets.
  bool is_flow = false;
  bool has_anchor = false;
  std::vector<const Node*> items;
  /// With merge keys applied, and each key once.
  std::vector<Entry> entries;

  bool is_null() const { return type == Type::null; }
  bool is_scalar() const { return type == Type::scalar; }
  bool is_list() const { return type == Type::list; }
  bool is_map() const { return type == Type::map; }
  /// A null node if this is no map or lacks the key, so that calls can be chained.
  const Node& at(std::string_view key) const;
  /// The items of a list, or else the node itself unless it is null.
  std::vector<const Node*> as_list() const;
};

/// How much a node holds once its aliases are expanded.
struct Extent {
  std::size_t nodes = 1;
  std::size_t bytes = 0;
  std::size_t depth = 0;

  /// Throws Refusal, pointing at `where`, if the sum passes a limit.
  void add(const Extent& part, Location where);
};

/// One file. An alias shares its anchor's node, and the limits on size and depth hold with all aliases expanded.
struct Yaml {
  struct Document {
    const Node* root;
    /// Its `---`.
    Location start;
  };

  std::deque<Node> nodes;
  /// Those that are not empty.
  std::vector<Document> documents;
  /// That of the first document, or a null node.
  const Node* root = nullptr;
  Extent extent;
  /// Each key with its value, in the order written.
  std::vector<Location> statements;
  std::vector<Diagnostic> duplicate_keys;
};

/// Throws Refusal. `text` is that of `file` before its secrets were masked.
void parse_yaml(const SourceFile& file, std::string_view text, Yaml& result);

/// Of `true`, `yes`, `on`, `y` and `1` in any case, and of their opposites.
std::optional<bool> truth_of(std::string_view text);
/// However each is spelled.
bool have_same_value(const Node& a, const Node& b);
Diagnostic duplicate_key(const Node& first, const Node& last);

}  // namespace trainplan::document
