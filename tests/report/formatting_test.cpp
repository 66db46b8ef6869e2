#include <doctest/doctest.h>

#include <limits>

#include "base/text.hpp"
#include "report/common/columns.hpp"
#include "report/common/numbers.hpp"

namespace trainplan::formatting_test {

TEST_CASE("figures are rounded for people") {
  constexpr std::int64_t k_gib = std::int64_t{1} << 30;
  CHECK(gibibytes(0) == "0.0 GiB");
  CHECK(gibibytes(k_gib / 32) == "0.03 GiB");
  CHECK(gibibytes(-3 * k_gib / 2) == "-1.5 GiB");
  CHECK(gibibytes(std::numeric_limits<std::int64_t>::max()) == "8.6e+09 GiB");
  CHECK(rounded_count(999'999) == "999,999");
  CHECK(rounded_count(842'240'000) == "842.2M");
  CHECK(rounded_count(999'990'000) == "1.00B");
  CHECK(grouped_digits(-123) == "-123");
  CHECK(grouped_digits(-4'194'304) == "-4,194,304");
}

TEST_CASE("rising numbers become ranges") {
  CHECK(as_ranges({}) == "");
  CHECK(as_ranges(std::vector<std::int64_t>{0, 1, 2, 3, 8, 16, 17}) == "0-3, 8, 16-17");
}

TEST_CASE("cells line up, whatever their colours and scripts") {
  CHECK(aligned({{"a", "", "1"}, {"\x1b[1;31mbad\x1b[0m", "", "22"}, {"模型"}}, "llr") ==
        "  a      1\n  \x1b[1;31mbad\x1b[0m   22\n  模型\n");
}

TEST_CASE("text breaks at a blank, or inside a word that is longer than a line") {
  const std::string word(96, 'x');
  CHECK(wrapped("  - ", word) == "  - " + word + "\n");
  CHECK(wrapped("  - ", word + " y") == "  - " + word + "\n    y\n");
  CHECK(wrapped("  - ", word + "xx") == "  - " + word + "\n    xx\n");
  CHECK(wrapped("", replace_all(std::string(51, 'x'), "x", "模")).ends_with("模\n模\n"));
}

}  // namespace trainplan::formatting_test
