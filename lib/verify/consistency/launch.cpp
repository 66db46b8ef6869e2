#include <fmt/core.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "verify/consistency/parts.hpp"

namespace trainplan::verify {
namespace {

/// The numbers that shape the checks.
constexpr std::string_view k_shaping_flags = R"(
  --num-layers --hidden-size --ffn-hidden-size --num-attention-heads --num-query-groups --kv-channels --seq-length
  --micro-batch-size --global-batch-size --norm-epsilon --adam-beta1 --adam-beta2 --adam-eps --weight-decay
  --hccl-slice-size --tensor-model-parallel-size --pipeline-model-parallel-size --context-parallel-size
  --expert-model-parallel-size --tp-x --tp-y
)";

/// The number after the flag, if its last occurrence stands apart from its value.
std::optional<double> number_given(const std::vector<PlanValue>& words, std::string_view flag) {
  for (std::size_t index = words.size(); index-- > 0;) {
    const std::string& word = words[index].text();
    if (word.substr(0, word.find('=')) == flag) {
      return word == flag && index + 1 < words.size() ? parse_python_float(words[index + 1].text()) : std::nullopt;
    }
  }
  return std::nullopt;
}

bool is_rewritten(const Plan& plan, std::string_view flag) {
  return std::ranges::any_of(plan["rewrites"].items(),
                             [&](const PlanValue& rewrite) { return rewrite["flag"].text() == flag; });
}

/// Nothing but its own flag turns one of these on.
void compare_switches(const Plan& plan, const std::vector<PlanValue>& words) {
  for (const std::string_view feature :
       {"compress-activation", "compress-dense", "compress-optimizer", "swap-attention", "tp-2d"}) {
    const std::string flag = fmt::format("--{}", feature);
    const auto is_its_flag = [&](const PlanValue& word) {
      return word.text().substr(0, word.text().find('=')) == flag;
    };
    where_known([&] {
      if (plan.installs(feature) && std::ranges::none_of(words, is_its_flag)) {
        plan["launch"]["argv"].refuse(fmt::format("one with {}, since `features` lists {}", flag, feature));
      }
      const PlanValue argument = plan.flag_of(feature);
      if (argument.is_boolean() && !argument.is_on() && std::ranges::any_of(words, is_its_flag) &&
          !is_rewritten(plan, flag)) {
        argument.refuse("true, as launch.argv says");
      }
    });
  }
}

void compare_numbers(const Plan& plan, const std::vector<PlanValue>& words) {
  for (const std::string_view flag : split_words(k_shaping_flags)) {
    where_known([&] {
      const std::optional<double> given = number_given(words, flag);
      const PlanValue argument = plan.flag_of(flag.substr(2));
      if (given && argument.is_number() && !is_rewritten(plan, flag)) {
        require_number(argument, *given, "as launch.argv says");
      }
    });
  }
}

}  // namespace

void require_consistent_launch(const Plan& plan) {
  const PlanValue launch = plan["launch"];
  if (!launch.is_known()) {
    return;
  }
  if (launch["nodes"].is_number() && launch["devices_per_node"].is_number() && plan["world_size"].is_known()) {
    require_number(plan["world_size"], launch["nodes"].number() * launch["devices_per_node"].number(),
                   "the devices of the nodes in `launch`");
  }
  if (launch["argv"].is_list()) {
    const std::vector<PlanValue> words = launch["argv"].items(limits::k_json_values);
    compare_numbers(plan, words);
    compare_switches(plan, words);
  }
}

}  // namespace trainplan::verify
