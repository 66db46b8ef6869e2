#include "base/text.hpp"

#include <doctest/doctest.h>

#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/unicode.hpp"

using namespace trainplan;

TEST_CASE("numbers are read as Python reads them") {
  CHECK(parse_python_int(" 9_000 ") == 9000);
  CHECK(parse_python_int("+007") == 7);
  CHECK(parse_python_int("８") == 8);
  for (const char* text : {"", "1e3", "8.0", "_1", "1__0", "0x10", "+-1", "99999999999999999999"}) {
    CHECK_FALSE(parse_python_int(text));
  }
  CHECK(is_python_int("99999999999999999999"));
  CHECK(parse_python_float(".01") == 0.01);
  CHECK(parse_python_float("1_0e-1") == 1.0);
  CHECK(parse_python_float("1e-999") == 0.0);
  CHECK_FALSE(parse_python_float("1e"));
  CHECK_FALSE(parse_python_float("nan(1)"));
  CHECK(format_float(1) == "1.0");
}

TEST_CASE("any bytes print as valid UTF-8 with no control characters") {
  CHECK(printable("a\x1b[0m\xff\n") == "a\\u001b[0m\xEF\xBF\xBD\\n");
  CHECK(printable("层数😀") == "层数😀");
  CHECK(display_width("层数=8") == 6);
}

TEST_CASE("pasted punctuation is named and retyped") {
  CHECK(find_pasted_character("1，2")->description == "a full-width comma (U+FF0C)");
  CHECK(find_pasted_character("—bf16")->retyped == "--bf16");
  CHECK_FALSE(find_pasted_character("/数据/a,b"));
  CHECK(find_pasted_character("\xD6\xD0\xA3\xAC"
                              "a，")
          ->retyped == "\xD6\xD0,a,");
  // The second byte of one GBK character and the first of the next make no comma.
  CHECK_FALSE(find_pasted_character("\xB0\xA3\xAC\x41"));
}

TEST_CASE("a shell word is quoted only when it must be") {
  CHECK(shell_quote("--lr=1e-4") == "--lr=1e-4");
  CHECK(shell_quote("") == "''");
  CHECK(shell_quote("it's $HOME") == "'it'\\''s $HOME'");
}
