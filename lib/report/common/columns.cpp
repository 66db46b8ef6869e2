#include "report/common/columns.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

/// The longest start of the text that fits.
std::string_view fitting_start(std::string_view text, std::size_t room) {
  std::size_t end = 0;
  std::size_t width = 0;
  for (std::string_view rest = text; !rest.empty(); end = text.size() - rest.size()) {
    pop_character(rest);
    width += display_width(text.substr(end, text.size() - rest.size() - end));
    if (width > room) {
      break;
    }
  }
  return text.substr(0, end);
}

}  // namespace

std::size_t visible_width(std::string_view text) {
  std::size_t width = 0;
  for (auto code = text.find('\x1b'); code != std::string_view::npos; code = text.find('\x1b')) {
    width += display_width(text.substr(0, code));
    text.remove_prefix(std::min(text.find('m', code), text.size() - 1) + 1);
  }
  return width + display_width(text);
}

std::string aligned(const std::vector<Row>& rows, std::string_view sides) {
  std::vector<std::size_t> widths(sides.size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), visible_width(row[column]));
    }
  }
  std::string out;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - visible_width(row[column]), ' ');
      line += widths[column] == 0 ? "" : "  ";
      line += sides[column] == 'r' ? padding + row[column] : row[column] + padding;
    }
    out.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return out;
}

std::string wrapped(std::string_view lead, std::string_view text) {
  return wrapped(lead, split(text, ' '));
}

std::string wrapped(std::string_view lead, std::span<const std::string_view> phrases) {
  const std::size_t indent = std::min(visible_width(lead), k_page_columns / 2);
  const std::size_t room = k_page_columns - indent;
  std::string out(lead);
  std::size_t width = 0;
  const auto break_line = [&] {
    out.erase(out.find_last_not_of(' ') + 1).append("\n").append(indent, ' ');
    width = 0;
  };
  for (std::string_view phrase : phrases) {
    if (width > 0 && !phrase.empty() && width + 1 + display_width(phrase) > room) {
      break_line();
    } else if (width > 0) {
      out += ' ';
      ++width;
    }
    for (auto start = fitting_start(phrase, room); start.size() < phrase.size(); start = fitting_start(phrase, room)) {
      out += start;
      phrase.remove_prefix(start.size());
      break_line();
    }
    out += phrase;
    width += display_width(phrase);
  }
  return out.erase(out.find_last_not_of(' ') + 1) + "\n";
}

}  // namespace trainplan
