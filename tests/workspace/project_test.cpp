#include "workspace/project.hpp"

#include <doctest/doctest.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "input/reading.hpp"
#include "workspace/disk.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("a project file sets the stack, the ignored rules and a fork's flags") {
  const ScratchFolder folder;
  const std::string path = folder.write(
    ".trainplan.yaml",
    "schema_version: 1\nstack: MindSpeed_LLM\nwith_features: tp-2d\nignore: [a, b]\n"
    "ignore_by_path:\n  legacy: [c]\n  '**/poc/*.sh': d\n  '*.yaml': [e]\n"
    "extra_flags:\n  my_switch: switch\n  --my_sizes: {type: int, nargs: +}\n"
    "  tags: {type: str, nargs: '*'}\n");
  folder.write("a/b/job.sh", "");
  CHECK(find_project_file(Disk(), folder.path() + "/a/b/") == path);

  const Project project = read_project(Disk(), path);
  CHECK(project.stack == "mindspeed-llm");
  CHECK(project.added_features == std::vector<std::string>{"tp-2d"});
  REQUIRE(project.extra_flags.size() == 3);
  CHECK((project.extra_flags[0].spelling == "--my-switch" && project.extra_flags[0].kind == Kind::On));
  CHECK((project.extra_flags[1].spelling == "--my_sizes" && project.extra_flags[1].kind == Kind::Ints));
  CHECK(project.extra_flags[2].kind == Kind::TextsOrNone);

  const auto ignored = [&](const char* input) { return join(project.ignored_for(folder.path() + input), ""); };
  CHECK(ignored("/legacy/x/poc/y.sh") == "abcd");
  CHECK(ignored("/a/../poc/y.sh") == "abd");
  CHECK(ignored("/legacy2/y.yaml") == "ab");
  CHECK(ignored("/y.yaml") == "abe");
  CHECK(ignored("/../poc/y.sh") == "ab");
}

TEST_CASE("a mistake in the project file is an error with its line") {
  const ScratchFolder folder;
  const std::pair<const char*, const char*> cases[] = {
    {"\nignor: [a]", ":2:1: a project file has no key `ignor`; did you mean `ignore`?"},
    {"stack: nemo", "mindspeed-llm"},
    {"schema_version: 2", "`schema_version: 1` only"},
    {"ignore: [a", ":1:10: a `,` or the `]`"},
    {"ignore: {a: b}", "takes a list of names"},
    {"ignore: [a]\nignore: [b]", ":2:1: `ignore` is given twice"},
    {"ignore_by_path: {“*.sh”: a}", "holds a typographic quote"},
    {"extra_flags: [--a]", "such as `--my-size: int`"},
    {"extra_flags: {a: flot}", "did you mean `float`?"},
    {"extra_flags: {a: {type: int, narg: 1}}", "did you mean `nargs`?"},
    {"extra_flags: {a: {type: int, nargs: 2}}", "`nargs` is 1"},
    {"extra_flags: {a b: int}", "is not a flag's name"},
  };
  for (const auto& [text, cause] : cases) {
    const std::string path = folder.write("p.yaml", text);
    const char* const expected = cause;
    CHECK_THROWS_WITH_AS(read_project(Disk(), path), doctest::Contains(expected), Error);
  }
  CHECK(read_project(Disk(), folder.write("p.yaml", "# nothing yet\n")).stack.empty());
}
