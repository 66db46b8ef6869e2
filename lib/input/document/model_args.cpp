#include <algorithm>

#include "base/text.hpp"
#include "flags/table.hpp"
#include "input/document/dialects.hpp"
#include "input/document/findings.hpp"
#include "input/document/job_settings.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

/// The file names no entry script: Megatron-LM's test recipes choose one by its folder.
constexpr std::pair<std::string_view, std::string_view> k_entry_by_folder[] = {
  {"test_cases/bert/", "pretrain_bert.py"},       {"_modelopt_distill", "pretrain_gpt_modelopt.py"},
  {"hybrid_flextron", "pretrain_hybrid_flex.py"}, {"test_cases/mimo/", "examples/mimo/train.py"},
  {"test_cases/t5/", "pretrain_t5.py"},           {"test_cases/multimodal-llava/", "pretrain_vlm.py"},
};

/// Later test configs say what they run.
constexpr std::pair<std::string_view, std::string_view> k_entry_by_mode[] = {
  {"inference", "gpt_inference.py"},
  {"rl", "train_rl.py"},
};

/// Later runners take the brackets off a list of words, as in `"[2 2]"`. An entry script's own flag may be such a list.
std::string_view without_brackets(std::string_view text, const Node& key) {
  const auto specs = specs_spelled(key.text);
  const bool is_list = specs.empty() || std::ranges::any_of(specs, &FlagSpec::is_list);
  return is_list && text.starts_with('[') && text.ends_with(']') ? text.substr(1, text.size() - 2) : text;
}

/// From Megatron-LM 0.13 the runner keeps the value of a flag that takes one together, and has the shell unquote it.
bool is_kept_whole(const Node& key, std::string_view stated_stack) {
  const StackSet later = stacks_in({.since = release::megatron(0, 13)}, k_megatron);
  const auto specs = specs_spelled(key.text);
  const auto is_older = [later](const FlagSpec* spec) { return (spec->stacks & k_megatron & ~later) != 0; };
  const auto takes_one = [later](const FlagSpec* spec) {
    return (spec->stacks & later) == 0 || spec->most_words() == 1;
  };
  return !specs.empty() && std::ranges::all_of(specs, takes_one) &&
         (stated_stack.empty() ? std::ranges::none_of(specs, is_older) : stack_named(stated_stack).is(later));
}

/// The runner pastes each key and value into one string, which bash splits on blanks. Only `true` is left out.
void write_pasted_words(const Node& node, const Node& key, bool is_whole, Variables& variables, Launch& launch) {
  check_encoding(node.text, node.where, launch);
  Word whole = variables.expand(node.text, node.where);
  if (!whole.is_known()) {
    launch.argv.push_back(std::move(whole));
    return;
  }
  if (is_whole && !trim(whole.text).empty()) {
    std::erase_if(whole.text, [](char c) { return contains("\\\"'", std::string_view(&c, 1)); });
    check_word_count(launch.argv.size() + 1, node.where);
    launch.argv.push_back({.text = std::string(trim(whole.text)), .where = node.where});
    return;
  }
  for (const std::string_view part : split_words(without_brackets(whole.text, key))) {
    check_word_count(launch.argv.size() + 1, node.where);
    launch.argv.push_back({.text = std::string(part), .where = node.where});
  }
}

/// `MODEL_ARGS`, or `MODEL_ARGS_2` and so on for later runs.
bool is_block_name(std::string_view key) {
  constexpr std::string_view k_numbered = "MODEL_ARGS_";
  return key == "MODEL_ARGS" || (key.starts_with(k_numbered) && key.size() == k_numbered.size() + 1 &&
                                 contains("23456789", key.substr(k_numbered.size())));
}

Launch launch_for(const Node::Entry& block, Variables& variables, const Launch& shared, std::string_view stated_stack) {
  Launch launch = shared;
  launch.where = block.key->where;
  // Megatron-LM's own runner passes `false` on as a word. Runners elsewhere leave the flag out.
  const bool drops_false = !contains(launch.where.file->path, "test_cases/");
  for (const auto& [key, value] : block.value->entries) {
    if (drops_false && value->is_scalar() && value->text == "false") {
      continue;
    }
    write_pasted_words(*key, *key, false, variables, launch);
    if (value->is_scalar() && value->text != "true") {
      write_pasted_words(*value, *key, is_kept_whole(*key, stated_stack), variables, launch);
    } else if (value->is_list() || value->is_map()) {
      report(launch.diagnostics, finding_at(text_rules::k_wrong_value_shape, value->where,
                                            "a value in MODEL_ARGS is text, not a list or a group",
                                            "write the items with blanks between them"));
      launch.argv.push_back({.where = value->where, .is_reported = true});
    }
  }
  return launch;
}

}  // namespace

Outcome read_model_args(const Node& root, Reading& reading) {
  Launch& shared = reading.launch();
  shared.is_in_megatron_dialect = true;
  for (const auto& [folder, entry] : k_entry_by_folder) {
    if (contains(shared.where.file->path, folder)) {
      shared.entry = Word{.text = std::string(entry), .where = shared.where};
    }
  }
  for (const auto& [mode, entry] : k_entry_by_mode) {
    if (const Node& stated = root.at("MODE"); stated.text == mode) {
      shared.entry = Word{.text = std::string(entry), .where = stated.where};
    }
  }
  // The runner fills in variables before it exports ENV_VARS, so those cannot be used in the file.
  Variables variables(reading.options(), Variables::Syntax::shell);
  std::vector<Node::Entry> blocks;
  for (const Node::Entry& entry : root.entries) {
    if (entry.key->text == "ENV_VARS" && expect_map(entry, reading)) {
      read_env({&entry.value, 1}, variables, reading);
    } else if (is_block_name(entry.key->text) && !entry.value->is_null()) {
      shared.has_lost_flags = !expect_map(entry, reading) || shared.has_lost_flags;
      blocks.push_back(entry);
    }
  }
  Outcome outcome;
  for (const Node::Entry& block : blocks) {
    outcome.launches.push_back(launch_for(block, variables, shared, reading.options().stack));
    shared.diagnostics.clear();
  }
  if (blocks.empty()) {
    outcome.declined = "it has no flags under a MODEL_ARGS key at its top";
  }
  return outcome;
}

}  // namespace trainplan::document
