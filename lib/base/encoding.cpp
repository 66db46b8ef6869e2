#include "base/encoding.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cstddef>
#include <optional>

#include "base/error.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view k_utf8_mark = "\xEF\xBB\xBF";

struct WideForm {
  std::string_view mark;
  Encoding encoding;
  bool is_big_endian;

  /// Where a code unit's byte stands in it, in bits.
  std::size_t shift_of(std::size_t byte) const { return 8 * (is_big_endian ? mark.size() - 1 - byte : byte); }
};

/// UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
constexpr WideForm k_wide_forms[] = {{"\xFF\xFE\0\0"sv, Encoding::utf32, false},
                                     {"\0\0\xFE\xFF"sv, Encoding::utf32, true},
                                     {"\xFF\xFE", Encoding::utf16, false},
                                     {"\xFE\xFF", Encoding::utf16, true}};

const WideForm* wide_form_of(std::string_view bytes) {
  const auto* form = std::ranges::find_if(k_wide_forms, [&](const WideForm& f) { return bytes.starts_with(f.mark); });
  return form == std::end(k_wide_forms) ? nullptr : form;
}

template <typename Unit>
std::optional<std::string> from_wide(std::string_view bytes, const WideForm& form) {
  if (bytes.size() % sizeof(Unit) != 0) {
    return std::nullopt;
  }
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    const auto byte = static_cast<char32_t>(static_cast<unsigned char>(bytes[at]));
    units[at / sizeof(Unit)] |= static_cast<Unit>(byte << form.shift_of(at % sizeof(Unit)));
  }
  try {
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    return std::nullopt;
  }
}

template <typename Unit>
std::string to_wide(std::string_view text, const WideForm& form) {
  std::string bytes;
  for (const Unit unit : boost::locale::conv::utf_to_utf<Unit>(std::string(text))) {
    for (std::size_t byte = 0; byte < sizeof(Unit); ++byte) {
      bytes += static_cast<char>(static_cast<char32_t>(unit) >> form.shift_of(byte));
    }
  }
  return bytes;
}

bool has_many_controls(std::string_view text) {
  const auto is_control = [](unsigned char c) { return c > 0 && c < ' ' && (c < '\a' || c > '\r') && c != 0x1B; };
  return static_cast<std::size_t>(std::ranges::count_if(text, is_control)) > 4 + text.size() / 32;
}

}  // namespace

DecodedText decode_text(std::string bytes, std::string_view path) {
  constexpr std::size_t k_telling_bytes = 4096;
  DecodedText decoded;
  if (const WideForm* form = wide_form_of(bytes)) {
    auto text = form->encoding == Encoding::utf16 ? from_wide<char16_t>(bytes, *form)
                                                  : from_wide<char32_t>(bytes, *form);
    // Plain lines of an even length would pass for Chinese characters, but for their last byte.
    if (!text || (bytes.ends_with('\n') && !text->ends_with('\n'))) {
      throw Error(fmt::format(
        "cannot read {}: it starts as {}, and is then cut short or mixed with plain text; save all of it as UTF-8",
        path, describe(form->encoding)));
    }
    decoded = {std::move(*text), form->encoding, std::move(bytes)};
  } else if (bytes.starts_with(k_utf8_mark)) {
    decoded = {bytes, Encoding::utf8_with_mark, bytes};
  } else {
    decoded.text = std::move(bytes);
  }
  const std::string_view text = decoded.text;
  if (text.find('\0') != std::string_view::npos || has_many_controls(text.substr(0, k_telling_bytes))) {
    return {.encoding = Encoding::binary};
  }
  // Joining files, or converting one that had a mark, leaves several.
  std::size_t marks = 0;
  while (text.substr(marks).starts_with(k_utf8_mark)) {
    marks += k_utf8_mark.size();
  }
  decoded.text.erase(0, marks);
  return decoded;
}

std::string encode_like(std::string_view text, std::string_view saved_bytes) {
  const WideForm* form = wide_form_of(saved_bytes);
  if (form == nullptr) {
    return std::string(text);
  }
  return form->encoding == Encoding::utf16 ? to_wide<char16_t>(text, *form) : to_wide<char32_t>(text, *form);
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
