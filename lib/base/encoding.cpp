#include "base/encoding.hpp"

#include <algorithm>
#include <optional>

#include "base/unicode.hpp"

namespace trainplan {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view k_utf8_mark = "\xEF\xBB\xBF";
constexpr std::size_t k_sniffed_bytes = 4096;

struct WideForm {
  std::string_view mark;
  std::size_t unit_bytes;
  bool is_big_endian;
};

/// UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
constexpr WideForm k_wide_forms[] = {
  {"\xFF\xFE\0\0"sv, 4, false}, {"\0\0\xFE\xFF"sv, 4, true}, {"\xFF\xFE", 2, false}, {"\xFE\xFF", 2, true}};

char32_t unit_at(std::string_view bytes, std::size_t offset, const WideForm& form) {
  char32_t unit = 0;
  for (std::size_t i = 0; i < form.unit_bytes; ++i) {
    unit = unit << 8U | static_cast<unsigned char>(bytes[offset + (form.is_big_endian ? i : form.unit_bytes - 1 - i)]);
  }
  return unit;
}

bool is_text_character(char32_t character) {
  return character >= ' ' || (character >= '\a' && character <= '\r') || character == 0x1A || character == 0x1B;
}

/// Without a mark, wide text shows in that most of its characters are ASCII.
bool is_mostly_ascii(std::string_view bytes, const WideForm& form) {
  const std::size_t units = std::min(bytes.size(), k_sniffed_bytes) / form.unit_bytes;
  std::size_t ascii = 0;
  for (std::size_t i = 0; i < units; ++i) {
    const char32_t unit = unit_at(bytes, i * form.unit_bytes, form);
    ascii += unit < 0x7F && is_text_character(unit) ? 1 : 0;
  }
  return 2 * ascii > units;
}

std::optional<std::string> to_utf8(std::string_view bytes, const WideForm& form) {
  if (bytes.size() % form.unit_bytes != 0) {
    return std::nullopt;
  }
  std::string text;
  for (std::size_t offset = 0; offset < bytes.size(); offset += form.unit_bytes) {
    char32_t character = unit_at(bytes, offset, form);
    if (form.unit_bytes == 2 && character >> 10U == 0xD800 >> 10U && offset + 2 < bytes.size()) {
      if (const char32_t low = unit_at(bytes, offset + 2, form); low >> 10U == 0xDC00 >> 10U) {
        character = 0x10000 + ((character & 0x3FFU) << 10U | (low & 0x3FFU));
        offset += 2;
      }
    }
    if (character > 0x10FFFF || (character >= 0xD800 && character <= 0xDFFF)) {
      return std::nullopt;
    }
    append_utf8(text, character);
  }
  return text;
}

DecodedText unless_binary(std::string text, Encoding encoding) {
  const std::string_view start = std::string_view(text).substr(0, k_sniffed_bytes);
  const auto controls = static_cast<std::size_t>(
    std::ranges::count_if(start, [](unsigned char c) { return c < ' ' && !is_text_character(c); }));
  if (text.find('\0') != std::string::npos || controls > 4 + start.size() / 32) {
    return {{}, Encoding::binary};
  }
  // Joining files, or converting one that had a mark, leaves several.
  std::size_t marks = 0;
  while (std::string_view(text).substr(marks).starts_with(k_utf8_mark)) {
    marks += k_utf8_mark.size();
  }
  text.erase(0, marks);
  return {std::move(text), marks > 0 && encoding == Encoding::plain ? Encoding::utf8_with_mark : encoding};
}

/// PowerShell's `>>` appends lines of UTF-16 to a plain file, and other shells append plain ones to what it wrote.
std::optional<std::string> from_appended_lines(std::string_view bytes) {
  const WideForm& form = k_wide_forms[2];
  const std::size_t first_zero = bytes.find('\0');
  if (first_zero == std::string_view::npos) {
    return std::nullopt;
  }
  const std::size_t start = first_zero < 2 || bytes.starts_with(form.mark) ? 0 : bytes.rfind('\n', first_zero - 2) + 1;
  const std::size_t end = bytes.rfind('\0') + 1;
  std::string_view wide = bytes.substr(start, end - start);
  if (wide.size() == bytes.size() || !wide.ends_with("\n\0"sv) || !is_mostly_ascii(wide, form)) {
    return std::nullopt;
  }
  wide.remove_prefix(wide.starts_with(form.mark) ? form.mark.size() : 0);
  const auto middle = to_utf8(wide, form);
  return middle ? std::optional(std::string(bytes.substr(0, start)).append(*middle).append(bytes.substr(end)))
                : std::nullopt;
}

}  // namespace

DecodedText decode_text(std::string bytes) {
  if (auto text = from_appended_lines(bytes)) {
    return unless_binary(std::move(*text), Encoding::utf16);
  }
  const auto* form = std::ranges::find_if(k_wide_forms, [&](const WideForm& f) { return bytes.starts_with(f.mark); });
  if (form == std::end(k_wide_forms) && bytes.find('\0') != std::string::npos) {
    form = std::ranges::find_if(k_wide_forms, [&](const WideForm& f) { return is_mostly_ascii(bytes, f); });
  }
  if (form == std::end(k_wide_forms)) {
    return unless_binary(std::move(bytes), Encoding::plain);
  }
  std::optional<std::string> text = to_utf8(bytes, *form);
  if (!text) {
    return {{}, Encoding::binary};
  }
  return unless_binary(std::move(*text), form->unit_bytes == 2 ? Encoding::utf16 : Encoding::utf32);
}

std::string_view describe(Encoding encoding) {
  constexpr std::string_view k_names[] = {"plain text", "UTF-8 with a byte order mark", "UTF-16", "UTF-32",
                                          "binary data"};
  return k_names[static_cast<std::size_t>(encoding)];
}

bool is_valid_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t size = text.size();
    if (pop_character(text) == k_replacement_character && size - text.size() == 1) {
      return false;
    }
  }
  return true;
}

}  // namespace trainplan
