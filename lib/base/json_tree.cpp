#include "base/json_tree.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.hpp"

namespace trainplan {
namespace {

/// Receives the parser's events.
class TreeBuilder {
public:
  TreeBuilder(std::span<const std::string_view> dropped_keys, std::size_t most_values)
      : m_dropped_keys(dropped_keys), m_most_values(most_values) {}

  bool null() { return add(JsonNode::Kind::null); }
  bool boolean(bool truth) { return add(JsonNode::Kind::boolean, truth ? 1 : 0); }
  bool number_integer(std::int64_t number) { return add_whole(number); }
  bool number_unsigned(std::uint64_t number) { return add_whole(number); }
  bool number_float(double number, const std::string& text) { return add(JsonNode::Kind::number, number, text); }
  bool string(const std::string& text) { return add(JsonNode::Kind::text, 0, text); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return null(); }
  bool start_object(std::size_t /*size*/) { return open(JsonNode::Kind::object); }
  bool start_array(std::size_t /*size*/) { return open(JsonNode::Kind::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(const std::string& name) {
    if (m_depth <= 2 && is_at_kept_level()) {
      const std::string path = m_depth == 1 ? name : m_open.back()->key + "." + name;
      m_is_dropping = std::ranges::find(m_dropped_keys, path) != m_dropped_keys.end();
    }
    m_key = name;
    return true;
  }

  [[noreturn]] static bool parse_error(std::size_t position, const std::string& /*token*/,
                                       const std::exception& error) {
    const bool is_cut_short = contains(error.what(), "unexpected end of input");
    throw Error(is_cut_short ? "its JSON ends too early" : fmt::format("it is not valid JSON at byte {}", position));
  }

  JsonNode finish() { return std::move(m_document.items.front()); }

private:
  /// False inside a dropped member.
  bool is_at_kept_level() const { return std::cmp_equal(m_depth + 1, m_open.size()); }

  bool add(JsonNode::Kind kind, double number = 0, std::string_view text = {}) {
    if (m_is_dropping) {
      return true;
    }
    if (++m_values > m_most_values) {
      throw JsonLimitPassed(fmt::format("it has more than the limit of {} values", m_most_values));
    }
    m_open.back()->items.push_back({kind, number, std::string(text), std::exchange(m_key, {}), {}});
    return true;
  }

  bool add_whole(auto number) {
    return m_is_dropping || add(JsonNode::Kind::number, static_cast<double>(number), std::to_string(number));
  }

  bool open(JsonNode::Kind kind) {
    if (++m_depth > limits::k_nesting_depth) {
      throw JsonLimitPassed(fmt::format("it is nested more than {} deep", limits::k_nesting_depth));
    }
    if (add(kind) && !m_is_dropping) {
      m_open.push_back(&m_open.back()->items.back());
    }
    return true;
  }

  bool close() {
    if (is_at_kept_level()) {
      m_open.pop_back();
      m_is_dropping = false;
    }
    --m_depth;
    return true;
  }

  std::span<const std::string_view> m_dropped_keys;
  std::size_t m_most_values;
  JsonNode m_document;
  std::vector<JsonNode*> m_open{&m_document};
  std::string m_key;
  std::size_t m_values = 0;
  int m_depth = 0;
  bool m_is_dropping = false;
};

}  // namespace

const JsonNode* JsonNode::find(std::string_view name) const {
  const auto found = std::find_if(items.rbegin(), items.rend(), [&](const JsonNode& item) { return item.key == name; });
  return kind == Kind::object && found != items.rend() ? &*found : nullptr;
}

const JsonNode& JsonNode::at(std::string_view name) const {
  static const JsonNode absent;
  const JsonNode* found = find(name);
  return found != nullptr ? *found : absent;
}

bool is_valid_json(std::string_view text) {
  return nlohmann::json::accept(text);
}

JsonNode parse_json(std::string_view text, std::span<const std::string_view> dropped_keys, std::size_t most_values) {
  // The parser would take it for the end of the text.
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw Error(fmt::format("it is not valid JSON at byte {}", zero + 1));
  }
  TreeBuilder builder(dropped_keys, most_values);
  nlohmann::json::sax_parse(text, &builder);
  return builder.finish();
}

}  // namespace trainplan
