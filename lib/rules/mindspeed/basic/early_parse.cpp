// What MindSpeed-LLM misses when it reads Megatron's flags early, without Megatron's parser.

#include "rules/mindspeed/basic/early_parse.hpp"

#include "engine/resolution.hpp"

namespace trainplan::features {

bool is_joined_to_value(const Context& c, Flag flag) {
  const Job& job = *c.resolution().job;
  const Occurrence* occurrence = job.arguments.find(flag);
  return job.launch->spelling == Launch::Spelling::flags && occurrence != nullptr && occurrence->words.size() == 1 &&
         occurrence->words.front().text.find('=') != std::string::npos;
}

namespace early_parse {
namespace {

void check_patches_are_chosen(Context& c) {
  const auto report = [&](TextFlag joined, std::string_view lost) {
    c.report(joined, "MindSpeed-LLM overlooks {}={} when it chooses its patches, and installs no {}",
             c.spelling(joined), c[joined], lost)
      .help(fmt::format("write {}", c.shown(joined)));
  };
  if (is_joined_to_value(c, flag::position_embedding_type) && c.is(flag::position_embedding_type, "alibi") &&
      !c.on(flag::use_flash_attn)) {
    report(flag::position_embedding_type, "attention that adds the bias");
  }
  if (is_joined_to_value(c, flag::fp8) && c.is_since(release::llm(26, 0))) {
    report(flag::fp8, "FP8 layers");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "patch-missed-after-equals-sign",
    .severity = Severity::warning,
    .moment = Moment::patch,
    .stacks = k_llm,
    .why = "The early parse that chooses the patches does not split a word at an equals sign. The job prints the value "
           "as set, but lacks the code for it.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/megatron_adaptor_v2.py:parser_unknown_args",
    .bad = "--position-embedding-type=alibi",
    .good = "--position-embedding-type alibi",
    .check = check_patches_are_chosen,
  },
};

const Registration k_registration(part::early_parse, k_steps);

}  // namespace
}  // namespace early_parse
}  // namespace trainplan::features
