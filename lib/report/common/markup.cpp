#include "report/common/markup.hpp"

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan {

std::string escape_markup(std::string_view text) {
  std::string out;
  for (const std::string_view line : split(text, '\n')) {
    for (const char c : printable(line)) {
      switch (c) {
        case '&':
          out += "&amp;";
          break;
        case '<':
          out += "&lt;";
          break;
        case '>':
          out += "&gt;";
          break;
        case '"':
          out += "&quot;";
          break;
        default:
          out += c;
      }
    }
    out += '\n';
  }
  out.pop_back();
  return out;
}

}  // namespace trainplan
