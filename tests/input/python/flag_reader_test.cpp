#include "input/python/flag_reader.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "base/file.hpp"
#include "base/limits.hpp"
#include "base/overlay.hpp"
#include "base/text.hpp"
#include "support/text.hpp"

namespace trainplan::flag_reader_test {
namespace {

python::DeclaredFlags read_entry(const FileTexts& texts) {
  const Overlay files(no_files(), texts);
  python::Modules modules;
  python::FlagReader reader({files, modules, {"/own"}});
  reader.read_own(*reader.module_at("/own/train.py"));
  return reader.finish();
}

python::DeclaredFlags read_text(const std::string& text) {
  return read_entry({{"/own/train.py", text}});
}

std::string listed(const python::DeclaredFlags& flags) {
  std::string text;
  for (const auto& [spelling, flag] : flags.by_spelling) {
    text += fmt::format("{} ({}): {}{}{}\n", spelling, flag.attribute, describe(flag.kind),
                        flag.choices.empty() ? "" : " of " + flag.choices,
                        flag.default_text ? " = " + *flag.default_text : "");
  }
  return text;
}

std::string sample(const std::string& name) {
  return read_file("tests/data/python/" + name + ".txt", limits::k_python_file_bytes);
}

TEST_CASE("flags are read from calls and from dataclasses, and from nothing else") {
  const auto flags = read_entry({{"/own/train.py", sample("arguments")}, {"/own/config.py", sample("config")}});
  CHECK(listed(flags) == R"(--codec (codec): one word
--depth (depth): a number
--disable-tied (tied): a switch = true
--fuse (fuse): a switch
--kind (kind): one word
--lvl (level): an integer = 3
--mode (mode): one word of fast exact = fast
--no-cache (cache): a switch
--no-fuse (fuse): a switch
--no-tied (tied): a switch = true
--order (order): one word of rows columns = rows
--padded (padded): a switch = false
--ranks (ranks): one or more integers
--rates (rates): one or more numbers = 0.5 1e-3
--tags (tags): any number of words
--width (width): an integer = 4
--wrapped (wrapped): an integer
-w (width): an integer = 4
)");
  CHECK(flags.is_complete);
  CHECK_FALSE(flags.is_open);
  CHECK(flags.find("--tags")->may_repeat);
}

TEST_CASE("Python as people save it declares the same flags") {
  const std::string clean = sample("arguments");
  for (const std::string& saved :
       {"\xEF\xBB\xBF" + clean, replace_all(clean, "\n", "\r\n"), replace_all(clean, "\n", "\r"),
        replace_all(clean, "    ", "\t"), "# \xB2\xCE\xCA\xFD\n" + clean, std::string(trim(clean))}) {
    CHECK(listed(read_text(saved)) == listed(read_text(clean)));
  }
}

TEST_CASE("imports are followed within the tree, in circles too") {
  const auto flags = read_entry(
    {{"/own/train.py", "import os\nfrom tools.extra import more\nimport tools.late as late"},
     {"/own/tools/extra.py", "from . import late\np.add_argument('--a')"},
     {"/own/tools/late/__init__.py", "from ..extra import *\np.add_argument('--b')"},
     {"/own/tools/unused.py", "p.add_argument('--c')"}});
  CHECK(listed(flags) == "--a (a): one word\n--b (b): one word\n");
  CHECK(flags.is_complete);
}

TEST_CASE("two declarations of a flag take whatever either does") {
  CHECK(listed(read_text("p.add_argument('--a', choices=['x'], default='x')\np.add_argument('--a', choices=['y'])")) ==
        "--a (a): one word of x y\n");
  CHECK(read_text("p.add_argument('--a', type=int)\np.add_argument('--a', action='store_true')").find("--a")->kind ==
        Kind::TextsOrNone);
  CHECK_FALSE(read_text("p.add_argument('--a', default=1)\np.set_defaults(a=2)").find("--a")->default_text);
}

TEST_CASE("what cannot be read is known to be unread") {
  CHECK(read_text("for name in names:\n  p.add_argument(f'--{name}')").is_open);
  CHECK(read_text("parse_args(ignore_unknown_args=True)").is_open);
  CHECK_FALSE(read_text("def add(p, name, **more):\n  p.add_argument(name, **more)").is_open);
  CHECK_FALSE(read_text("from elsewhere import add_our_args\nadd_our_args(p)").is_complete);
  CHECK_FALSE(read_text("import deepspeed\ndeepspeed.add_config_arguments(p)").is_complete);
  CHECK(read_text("from elsewhere import load_data\nload_data(p)").is_complete);
}

TEST_CASE("Python past a limit is left unread") {
  const auto large = read_entry(
    {{"/own/train.py", "import extra"},
     {"/own/extra.py", "p.add_argument('--a')\n" + std::string(limits::k_python_file_bytes, '#')}});
  CHECK(large.by_spelling.empty());
  CHECK_FALSE(large.is_complete);

  std::string many;
  for (std::size_t index = 0; index <= limits::k_declared_flags; ++index) {
    many += fmt::format("p.add_argument('--a{}')\n", index);
  }
  CHECK(read_text(many).by_spelling.size() == limits::k_declared_flags);
  CHECK_FALSE(read_text(many).is_complete);
  CHECK(read_text(testing::repeated("add_argument(", 20'000)).by_spelling.empty());
}

}  // namespace
}  // namespace trainplan::flag_reader_test
