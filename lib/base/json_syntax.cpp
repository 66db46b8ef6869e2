#include "base/json_syntax.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace trainplan {

bool is_valid_json(std::string_view text) {
  return nlohmann::json::accept(text);
}

std::string with_surrogates_joined(std::string text) {
  if (!(contains(text, "\\ud") || contains(text, "\\uD")) || !is_valid_json(text)) {
    return text;
  }
  for (std::size_t start = text.find('"'); start != std::string::npos;) {
    std::size_t end = start + 1;
    while (text[end] != '"') {
      end += text[end] == '\\' ? 2 : 1;
    }
    const std::size_t size = end + 1 - start;
    std::string joined = nlohmann::json::parse(std::string_view(text).substr(start, size)).dump();
    if (joined.size() < size) {
      joined.resize(size, ' ');
      text.replace(start, size, joined);
    }
    start = text.find('"', end + 1);
  }
  return text;
}

}  // namespace trainplan
