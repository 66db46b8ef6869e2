#include "flags/parse_rules.hpp"

namespace trainplan::parse_rules {
namespace {

constexpr std::string_view k_parser = "Megatron-LM:megatron/training/arguments.py:parse_args";

}  // namespace

constexpr RuleInfo k_unknown_flag{
  .name = "unknown-flag",
  .phase = Phase::parse,
  .why =
    "The stack's parser stops at a flag that it does not know, and takes no abbreviations. A fork's own flags "
    "are read from its checkout. With no stack stated and no checkout in view, a flag that looks like no misspelling "
    "gets a warning.",
  .upstream = k_parser,
  .bad = "--sequence-paralel",
  .good = "--sequence-parallel",
};

constexpr RuleInfo k_missing_value{
  .name = "missing-value",
  .phase = Phase::parse,
  .why =
    "The flag takes a value, and the next word is another flag or there is none. The parser also takes a word "
    "such as -1e-4 for a flag; only plain negative numbers count as values.",
  .upstream = k_parser,
  .bad = "--seed",
  .good = "--seed 7",
};

constexpr RuleInfo k_stray_word{
  .name = "stray-word",
  .phase = Phase::parse,
  .why =
    "The stack has no positional arguments, so a word that no flag takes stops the parser. Switches take no value.",
  .upstream = k_parser,
  .bad = "--swiglu true",
  .good = "--swiglu",
};

constexpr RuleInfo k_invalid_value{
  .name = "invalid-value",
  .phase = Phase::parse,
  .why = "The word cannot be converted to the flag's type. An integer flag takes neither 1e3 nor 8.0.",
  .upstream = k_parser,
  .bad = "--seed 1e3",
  .good = "--seed 1000",
};

constexpr RuleInfo k_invalid_choice{
  .name = "invalid-choice",
  .phase = Phase::parse,
  .why = "The flag takes one of a fixed set of words, and case matters. The set can differ between stacks.",
  .upstream = k_parser,
  .bad = "--normalization layernorm",
  .good = "--normalization LayerNorm",
};

constexpr RuleInfo k_value_too_large{
  .name = "value-too-large",
  .phase = Phase::parse,
  .why =
    "Python reads an integer of any size, but PyTorch and NumPy hold 64 bits, and no model has a list of more "
    "than 100,000 layers.",
  .upstream = k_parser,
  .bad = "--seed 99999999999999999999",
  .good = "--seed 999999999",
};

constexpr RuleInfo k_false_read_as_true{
  .name = "false-read-as-true",
  .severity = Severity::warning,
  .phase = Phase::parse,
  .why = "The flag is converted with Python's bool(), for which every word but an empty one is true.",
  .upstream = k_parser,
  .bad = "--onnx-safe False",
  .good = "--onnx-safe True",
};

constexpr RuleInfo k_flag_repeated{
  .name = "flag-repeated",
  .severity = Severity::warning,
  .phase = Phase::input,
  .why = "When a flag is given twice the last value wins without a word, so an edit to the first changes nothing.",
  .upstream = k_parser,
  .bad = "--seed 1 --seed 2",
  .good = "--seed 2 --seed 2",
};

constexpr RuleInfo k_help_requested{
  .name = "help-requested",
  .phase = Phase::parse,
  .why = "With -h or --help the job prints its usage and ends without training.",
  .upstream = k_parser,
  .bad = "--help",
  .good = "--seed 7",
};

constexpr RuleInfo k_pasted_character{
  .name = "pasted-character",
  .why =
    "Word processors and input methods make commas, colons, dashes, quotes and spaces that only look like the "
    "ASCII ones. In free text, such as a path, this is a warning.",
  .upstream = "YAML",
  .bad = "micro_batch_size: 1\nswap_modules: mlp\uFF0Cself_attention\n",
  .good = "micro_batch_size: 1\nswap_modules: mlp,self_attention\n",
  .example_file = "config.yaml",
};

std::span<const RuleInfo* const> all() {
  static constexpr const RuleInfo* k_rules[] = {&k_unknown_flag,       &k_missing_value,  &k_stray_word,
                                                &k_invalid_value,      &k_invalid_choice, &k_value_too_large,
                                                &k_false_read_as_true, &k_flag_repeated,  &k_help_requested};
  return k_rules;
}

}  // namespace trainplan::parse_rules
