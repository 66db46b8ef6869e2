#include "base/encoding.hpp"

#include <doctest/doctest.h>

#include <string>
#include <utility>
#include <vector>

#include "base/edits.hpp"
#include "base/error.hpp"

using namespace trainplan;
using namespace std::string_literals;

TEST_CASE("text is decoded from the encodings that editors save") {
  const std::pair<std::string, DecodedText> cases[] = {
    {"a\r\n\xD6\xD0", {"a\r\n\xD6\xD0", Encoding::plain}},
    {"\xEF\xBB\xBFx", {"x", Encoding::utf8_with_mark}},
    {"\xFF\xFEx\0\x2D\x4E\x3D\xD8\x00\xDE"s, {"x\u4E2D\U0001F600", Encoding::utf16}},
    {"\xFE\xFF\0x\0\n"s, {"x\n", Encoding::utf16}},
    {"\xFF\xFE\0\0x\0\0\0"s, {"x", Encoding::utf32}},
    {"some text\0"s, {"", Encoding::binary}},
    {"x\0\n\0"s, {"", Encoding::binary}},
    {"#!/bin/sh\n\1\2\3\4\5\6\1\2\0\n\0"s, {"", Encoding::binary}},
  };
  for (const auto& [bytes, expected] : cases) {
    const DecodedText decoded = decode_text(bytes, "f");
    CHECK(decoded.text == expected.text);
    CHECK(decoded.encoding == expected.encoding);
  }
  CHECK(is_valid_utf8("\u4E2D\uFFFD"));
  CHECK_FALSE(is_valid_utf8("\xD6\xD0"));
}

TEST_CASE("a file that starts as UTF-16 and does not stay so is refused with that cause") {
  for (const std::string& bytes : {"\xFF\xFEx\0\n\0y\n"s, "\xFF\xFEx\0\n\0yz\n"s, "\xFF\xFE\x3D\xD8x\0"s}) {
    CHECK_THROWS_WITH_AS(
      decode_text(bytes, "f"),
      "cannot read f: it starts as UTF-16, and is then cut short or mixed with plain text; save all of it as UTF-8",
      Error);
  }
}

TEST_CASE("an edit counts the bytes of the file as it was saved, and is written in its encoding") {
  struct Case {
    std::string saved;
    std::size_t start;
    std::size_t end;
    std::string edited;
  };
  const Case cases[] = {
    {"\xD6\xD0\r\nx=8\r\n", 6, 7, "\xD6\xD0\r\nx=16\r\n"},
    {"\xEF\xBB\xBF\xEF\xBB\xBFx=8", 8, 9, "\xEF\xBB\xBF\xEF\xBB\xBFx=16"},
    {"\xFF\xFE\x3D\xD8\x00\xDE\x38\0\x2D\x4E"s, 6, 8, "\xFF\xFE\x3D\xD8\x00\xDE\x31\0\x36\0\x2D\x4E"s},
    {"\xFE\xFF\0x\0\x38"s, 4, 6, "\xFE\xFF\0x\0\x31\0\x36"s},
    {"\xFF\xFE\0\0\x38\0\0\0"s, 4, 8, "\xFF\xFE\0\0\x31\0\0\0\x36\0\0\0"s},
  };
  for (const Case& row : cases) {
    Sources sources;
    const SourceFile& file = sources.add("f", decode_text(row.saved, "f"));
    const TextEdit edit{file.span(file.text.find('8'), 1), "16"};
    CHECK(in_saved_file(edit).start == row.start);
    CHECK(in_saved_file(edit).end == row.end);
    CHECK(edited_bytes(file, {&edit, 1}) == row.edited);
  }
}

TEST_CASE("edits that touch are joined, and edits that overlap are refused") {
  Sources sources;
  const SourceFile& file = sources.add("f", "abcdef");
  std::vector<TextEdit> edits{{file.span(4, 1), "E"}, {file.span(1, 1), ""}, {file.span(1, 0), "+"}};
  REQUIRE(put_in_order(edits));
  CHECK(edits.size() == 2);
  CHECK(edited_bytes(file, edits) == "a+cdEf");
  edits = {{file.span(1, 2), ""}, {file.span(2, 2), ""}};
  REQUIRE(put_in_order(edits));
  CHECK(edited_bytes(file, edits) == "aef");
  edits.push_back({file.span(3, 2), "x"});
  CHECK_FALSE(put_in_order(edits));
}
