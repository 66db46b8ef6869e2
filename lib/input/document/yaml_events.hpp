#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/source.hpp"

struct yaml_parser_s;  // NOLINT(readability-identifier-naming): libyaml's name

namespace trainplan::document {

struct YamlEvent {
  enum class Type { document, alias, scalar, list, map, close, end };
  enum class Style { plain, quoted, block, flow };

  Type type = Type::end;
  Style style = Style::plain;
  /// From the node's anchor or tag, if it has one.
  Location where;
  bool has_anchor = false;
  std::string tag;
  std::string value;
};

/// libyaml's parser, with places counted in bytes, and for text in any encoding that extends ASCII.
class YamlEvents {
public:
  /// `text` has the offsets of `file`. This and next() throw Refusal.
  YamlEvents(const SourceFile& file, std::string_view text);

  YamlEvent next();

private:
  std::size_t offset_of(std::size_t line, std::size_t column) const;
  [[noreturn]] void refuse() const;

  const SourceFile& m_file;
  std::string m_input;
  std::vector<std::size_t> m_line_starts{0};
  std::unique_ptr<yaml_parser_s, void (*)(yaml_parser_s*)> m_parser;
};

/// The name after the `&` or `*` at the start of the text.
std::string_view anchor_name(std::string_view text);

}  // namespace trainplan::document
