#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/text.hpp"
#include "input/reading.hpp"
#include "input/shell/script_generator.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

using Argv = std::vector<std::string>;

constexpr std::string_view k_show = "show() { torchrun pretrain_gpt.py --seed \"$@\"; }\n";

/// Runs scripts in real bash, where `torchrun` only writes down its arguments.
class Bash {
public:
  Bash() {
    const std::string launcher = m_folder.write(
      "bin/torchrun", "#!/bin/sh\nshift\n{ printf '%s\\0' \"$@\"; printf '\\2'; } >> \"$RECORD\"\n");
    ::chmod(launcher.c_str(), 0700);
  }

  std::string write(std::string_view script) const { return m_folder.write("train.sh", std::string(k_show) += script); }

  /// The arguments of each launch, without repeats. `setup` runs first, in the script's working folder.
  std::vector<Argv> run(const std::string& path, std::string_view setup = ":") const {
    const std::string record = m_folder.write("record", "");
    const std::string command = fmt::format(
      "cd {0} && {1}; env -i LC_ALL=C.UTF-8 PATH={0}/bin:/usr/bin:/bin RECORD={2} bash {3} >/dev/null 2>&1; :",
      shell_quote(m_folder.path()), setup, shell_quote(record), shell_quote(path));
    REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(bugprone-command-processor): bash is the reference
    const std::string text = read_file(record);
    std::vector<Argv> launches;
    for (const std::string_view launch : split(text, '\2')) {
      const auto words = split(launch, '\0');
      const Argv argv(words.begin(), words.end() - 1);
      if (!argv.empty() && std::ranges::count(launches, argv) == 0) {
        launches.push_back(argv);
      }
    }
    return launches;
  }

private:
  ScratchFolder m_folder;
};

Argv argv_of(const Launch& launch) {
  Argv argv;
  for (const Word& word : launch.argv) {
    argv.push_back(word.is_known() ? word.text : "unknown " + word.text);
  }
  return argv;
}

std::string listed(const std::vector<Argv>& launches) {
  std::string text;
  for (const Argv& argv : launches) {
    text += fmt::format("[{}]\n", join(argv, "]["));
  }
  return text;
}

void compare_with_bash(const Bash& bash, std::string_view script) {
  INFO(script);
  const std::string path = bash.write(script);
  std::vector<Argv> read;
  for (const Launch& launch : read_input(path, {}).launches) {
    read.push_back(argv_of(launch));
  }
  CHECK(!read.empty());
  CHECK(listed(read) == listed(bash.run(path)));
}

/// Whether the known words are those of `argv`, with anything in place of the unknown ones.
bool agrees(std::span<const Word> words, const Argv& argv) {
  std::vector<char> reachable(argv.size() + 1, 0);
  reachable[0] = 1;
  for (const Word& word : words) {
    std::vector<char> next(reachable.size(), 0);
    for (std::size_t i = 0; i < next.size(); ++i) {
      next[i] = static_cast<char>(word.is_known() ? i > 0 && reachable[i - 1] != 0 && argv[i - 1] == word.text
                                                  : reachable[i] != 0 || (i > 0 && next[i - 1] != 0));
    }
    reachable = next;
  }
  return reachable.back() != 0;
}

/// Set TRAINPLAN_SCRIPT_SEEDS for a longer run.
unsigned seed_count() {
  const char* count = std::getenv("TRAINPLAN_SCRIPT_SEEDS");
  return count != nullptr ? static_cast<unsigned>(std::stoul(count)) : 60;
}

}  // namespace

TEST_CASE("recorded launch scripts give the words and the world size that bash gave them") {
  const auto expected = nlohmann::json::parse(read_file("tests/data/scripts/expected.json"));
  CHECK(expected.size() == 24);
  for (const auto& entry : expected.items()) {
    const std::string& name = entry.key();
    INFO(name);
    const Input input = read_input("tests/data/scripts/" + name, {});
    REQUIRE(input.launches.size() == 1);
    const Launch& launch = input.launches.front();
    CHECK(argv_of(launch) == entry.value()["argv"].get<Argv>());
    CHECK(launch.cluster.world_size == entry.value()["world_size"].get<std::int64_t>());
    CHECK(std::ranges::count_if(launch.diagnostics, [](const Diagnostic& finding) {
            return finding.severity != Severity::note;
          }) == (contains(name, "mistake") ? 1 : 0));
  }
}

TEST_CASE("each shell form is read as bash runs it") {
  const Bash bash;
  const std::string forms = replace_all(trim(read_file("tests/data/shell/forms.txt")), "\n\n", "\2");
  for (const std::string_view form : split(forms, '\2')) {
    compare_with_bash(bash, form);
  }
}

TEST_CASE("generated scripts are read as bash runs them") {
  const Bash bash;
  for (unsigned seed = 0; seed < seed_count(); ++seed) {
    compare_with_bash(bash, generate_script(seed, FileTests::none));
  }
}

TEST_CASE("what stays known after unknown tests holds whichever way they go") {
  const Bash bash;
  std::ptrdiff_t known = 0;
  std::ptrdiff_t unknown = 0;
  for (unsigned seed = 0; seed < seed_count(); ++seed) {
    const std::string script = generate_script(seed, FileTests::some);
    INFO(script);
    const std::string path = bash.write(script);
    const Input input = read_input(path, {});
    REQUIRE(input.launches.size() == 1);
    const std::vector<Word>& words = input.launches.front().argv;
    INFO(words_of(input.launches.front()));
    for (const char* setup : {"rm -f one two", "touch one", "touch two", "rm one"}) {
      const std::vector<Argv> launches = bash.run(path, setup);
      INFO(listed(launches));
      CHECK(agrees(words, launches.at(0)));
    }
    known += std::ranges::count_if(words, &Word::is_known);
    unknown += std::ranges::count(words, false, &Word::is_known);
  }
  CHECK(unknown > 0);
  CHECK(known > unknown);
}
