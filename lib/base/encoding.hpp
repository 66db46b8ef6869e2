#pragma once

#include <string>
#include <string_view>

namespace trainplan {

/// How a file was saved. bash reads only `plain` correctly.
enum class Encoding {
  plain,  ///< UTF-8, or a code page such as GBK, whose bytes are kept as they are.
  utf8_with_mark,
  utf16,
  utf32,
  binary,
};

struct DecodedText {
  /// Without a byte order mark, and with line ends as they were. Empty for a binary file.
  std::string text;
  Encoding encoding = Encoding::plain;
  /// The file as it was saved. Empty if `text` is just that.
  std::string saved_bytes;
};

/// A byte order mark alone says that a file is UTF-16 or UTF-32. Throws Error, which names `path`, for a file that has
/// such a mark and does not keep to it.
DecodedText decode_text(std::string bytes, std::string_view path);
/// The bytes that stand for some text inside a file that starts with `saved_bytes`.
std::string encode_like(std::string_view text, std::string_view saved_bytes);
/// For people: "UTF-8 with a byte order mark".
std::string_view describe(Encoding encoding);
bool is_valid_utf8(std::string_view text);

}  // namespace trainplan
