// Seeded random configs, held to what must be true of every one.

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/text.hpp"
#include "check/examples.hpp"
#include "check/fix_search.hpp"
#include "check/flag_words.hpp"
#include "check/rule_list.hpp"
#include "flags/handles.hpp"
#include "input/command_words.hpp"
#include "report/plan/formats.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

class Dice {
public:
  /// The engine's own output is the same on every platform, which the standard distributions' is not.
  std::size_t below(std::size_t count) { return m_engine() % count; }

  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

private:
  std::mt19937 m_engine{20260101};  // NOLINT(bugprone-random-generator-seed): a failure must repeat
};

std::string random_layout(Dice& dice) {
  const int tp = dice.among({1, 2, 4});
  const int cp = dice.among({1, 1, 2});
  const int pp = dice.among({1, 2, 3, 4});
  const int layers = pp * dice.among({2, 4, 6, 8});
  std::string flags = fmt::format(
    "WORLD_SIZE={} --tensor-model-parallel-size {} --context-parallel-size {} --pipeline-model-parallel-size {} "
    "--global-batch-size 96 --use-flash-attn",
    tp * cp * pp * dice.among({1, 2, 4}), tp, cp, pp);
  flags += dice.among<std::string>({
    fmt::format(" --num-layers {}", layers),
    fmt::format(" --num-layers {} --num-layers-per-virtual-pipeline-stage {}", layers, dice.among({1, 2})),
    fmt::format(" --num-layers {} --decoder-first-pipeline-num-layers {}", layers - 1, layers / pp - 1),
    fmt::format(" --num-layers {} --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split",
                layers - 2),
    fmt::format(" --num-layers {} --schedules-method dualpipev --untie-embeddings-and-output-weights", layers),
    fmt::format(" --num-layers {} --noop-layers 0,{}", layers, layers - 1),
  });
  flags += dice.among({"", " --swap-attention --recompute-num-layers 1", " --use-tp-pp-dp-mapping",
                       " --recompute-granularity full --recompute-method block --recompute-num-layers 1",
                       " --num-experts 4 --expert-model-parallel-size 2 --sequence-parallel --disable-bias-linear"});
  return flags;
}

template <typename Visit>
void for_each_valid_layout(const Visit& visit) {
  Dice dice;
  int valid = 0;
  for (int round = 0; round < 300; ++round) {
    const std::string flags = random_layout(dice);
    const Example example = check_example(dice.among({"mindspeed", "mindspeed-llm"}), flags);
    if (!example.checked.has(Severity::error)) {
      INFO(flags);
      ++valid;
      visit(example, make_plan(example.checked, {}));
    }
  }
  CHECK(valid > 100);
}

bool is_each_once(std::vector<std::int64_t> numbers, std::int64_t count) {
  std::vector<std::int64_t> all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(numbers);
  return numbers == all;
}

std::vector<Value> arguments_from(Input input, const Checked& like) {
  Launch& launch = input.launches.at(0);
  launch.cluster.world_size = like.world_size();
  return check_launch(launch, {.stack = std::string(like.stack().name)}).resolution.validated;
}

std::string stack_for(const ListedRule& rule, Dice& dice) {
  for (;;) {
    if (const Stack& stack = all_stacks()[dice.below(all_stacks().size())]; (stack.bit & rule.stacks) != 0) {
      return stack.label();
    }
  }
}

}  // namespace

TEST_CASE("every layer is placed exactly once, and groups partition the world") {
  for_each_valid_layout([](const Example& example, const Plan& plan) {
    REQUIRE((plan.stages && plan.groups));
    std::vector<std::int64_t> layers;
    for (const Stage& stage : *plan.stages) {
      for (const Chunk& chunk : stage.chunks) {
        layers.insert(layers.end(), chunk.layers.begin(), chunk.layers.end());
        CHECK(std::ranges::includes(chunk.layers, *chunk.swap));
        CHECK(std::ranges::includes(chunk.layers, chunk.recompute->layers));
      }
    }
    CHECK(is_each_once(layers, example.checked.resolution.values[flag::num_layers.index].integer()));
    for (const RankGroups& groups : *plan.groups) {
      CHECK(is_each_once({groups.ranks.begin(), groups.ranks.end()}, *example.checked.world_size()));
    }
  });
}

TEST_CASE("a plan's argv, and the same flags as YAML, resolve to the same arguments") {
  for_each_valid_layout([](const Example& example, const Plan& /*plan*/) {
    std::vector<std::string> argv;
    std::string yaml;
    for (const auto& word : report_on("", example.checked).argv) {
      yaml += word->starts_with("--") ? "\n" + replace_all(word->substr(2), "-", "_") + ": true" : "\b" + *word;
      argv.push_back(*word);
    }
    Input flags{.launches = {Launch()}};
    flags.launches[0].argv = words_from_command_line(argv, flags.sources);
    const std::vector<Value>& wanted = example.checked.resolution.validated;
    CHECK((arguments_from(std::move(flags), example.checked) == wanted));
    CHECK((arguments_from(read_input_bytes("c.yaml", replace_all(yaml, "true\b", ""), {}), example.checked) == wanted));
  });
}

TEST_CASE("a suggested fix, written into the flags, clears its rule") {
  Dice dice;
  int fixed = 0;
  for (const ListedRule& rule : all_rules()) {
    if (!rule.info->example_file.empty() || rule.info->bad.empty()) {
      continue;
    }
    const std::string stack = stack_for(rule, dice);
    const Example bad = check_example(stack, rule.info->bad);
    const auto& findings = bad.checked.resolution.findings;
    const auto is_it = [&](const Finding& finding) { return &finding.step->info == rule.info; };
    int trials = 100;
    const auto edits = std::ranges::count_if(findings, is_it) == 1
                         ? best_flag_fix(bad.checked, *std::ranges::find_if(findings, is_it), trials).edits
                         : std::vector<Edit>();
    if (edits.empty() || !bad.checked.job->arguments.diagnostics.empty()) {
      continue;
    }
    INFO(std::string(rule.info->name));
    const Launch mended = edited_launch(*bad.checked.job, edits);
    const Checked after = check_launch(mended, {.stack = stack});
    CHECK(after.job->arguments.diagnostics.empty());
    CHECK(std::ranges::count(after.diagnostics, rule.info, &Diagnostic::rule) == 0);
    ++fixed;
  }
  CHECK(fixed > 300);
}

TEST_CASE("no value, however odd, makes checking or planning throw") {
  Dice dice;
  const CheckOptions ignores_all{.ignored = {"parse", "patch", "validate", "model", "train"}};
  for (const ListedRule& rule : all_rules()) {
    for (int round = 0; round < 3 && rule.info->example_file.empty(); ++round) {
      Input input = input_from_example(round == 0 ? rule.info->bad : rule.info->good);
      std::vector<Word>& argv = input.launches[0].argv;
      // The example's own flags come last.
      Word& word = argv[argv.size() - 1 - dice.below(round == 2 ? argv.size() : 6)];
      if (!word.text.starts_with("--")) {
        word.text = dice.among(
          {"0", "-1", "1", "3", "9223372036854775807", "-9223372036854775808", "4000000000", "", "nan", "[[]]", "$X"});
        word.state = word.text == "$X" ? Word::State::unknown : Word::State::known;
      }
      CheckOptions options = ignores_all;
      options.stack = stack_for(rule, dice);
      INFO(std::string(rule.info->name), ": '", word.text, "' after ", (&word - (&word > argv.data() ? 1 : 0))->text);
      CHECK_NOTHROW([&] {
        const Checked checked = check_launch(input.launches[0], options);
        return plan_as_json(make_plan(checked, {}), report_on("", checked));
      }());
    }
  }
}
