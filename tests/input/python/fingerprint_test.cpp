#include "input/python/fingerprint.hpp"

#include <doctest/doctest.h>

#include <utility>

#include "base/text.hpp"

namespace trainplan::fingerprint_test {
namespace {

constexpr std::string_view k_source = R"(
class Feature:
    def validate(self, args):
        """Checks the sizes."""
        if args.width > 1:
            assert args.depth % args.width == 0, "no multiple"
        elif args.mode in ['a', 'b']:
            raise ValueError('bad mode')
        assert args.rate > 0

def build(args):
    return args.depth
)";

std::optional<std::uint64_t> fingerprint(std::string_view text, std::string_view symbol = "Feature.validate",
                                         std::string_view names = "") {
  return python::fingerprint_of_code(python::Module("code.py", text), symbol, split_words(names));
}

bool is_same_with(std::string_view before, std::string_view after, std::string_view names = "") {
  REQUIRE(contains(k_source, before));
  return fingerprint(replace_all(k_source, before, after), "validate", names) ==
         fingerprint(k_source, "validate", names);
}

TEST_CASE("the definition of a fingerprint is pinned") {
  CHECK(fingerprint("def f(a):\n    return 'x'\n", "f") == 0xEFF3B459FD0733D2ULL);
}

TEST_CASE("layout, comments and wording are no part of a fingerprint") {
  CHECK(is_same_with("Checks the sizes.", "It's # other\n  text"));
  CHECK(is_same_with("\"no multiple\"", "(\n f'{args.depth}')"));
  CHECK(is_same_with("'bad mode'", "'worse mode'"));
  CHECK(is_same_with("['a', 'b']", "[\n\"a\",  # why\n\"b\",\n]"));
  CHECK(is_same_with("    ", "\t"));
  CHECK(is_same_with("\n", "\r\n"));
  CHECK(is_same_with("args.rate > 0", "args.rate \\\n>0  # it's (a rate"));
  CHECK(is_same_with("return args.depth", "pass"));
}

TEST_CASE("conditions, values and nesting are part of a fingerprint") {
  CHECK_FALSE(is_same_with("> 1", ">= 1"));
  CHECK_FALSE(is_same_with("'b'", "'c'"));
  CHECK_FALSE(is_same_with("raise ValueError", "warn"));
  CHECK_FALSE(is_same_with("assert args.rate", "    assert args.rate"));
}

TEST_CASE("names narrow a fingerprint to whole statements") {
  CHECK(is_same_with("args.rate > 0", "args.rate > 1", "mode"));
  CHECK_FALSE(is_same_with("args.width > 1", "args.width > 2", "mode"));
  CHECK_FALSE(is_same_with("assert args.rate > 0", "args.mode = 'c'", "mode"));
}

TEST_CASE("code that is not there has no fingerprint") {
  CHECK(fingerprint(k_source, "validate") == fingerprint(k_source));
  CHECK_FALSE(fingerprint(k_source, "Other.validate"));
  CHECK_FALSE(fingerprint(k_source, "validate", "mode height"));
  CHECK_FALSE(fingerprint("def (((\n'''", "validate"));
}

}  // namespace
}  // namespace trainplan::fingerprint_test
