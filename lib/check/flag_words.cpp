#include "check/flag_words.hpp"

#include <algorithm>
#include <cstddef>
#include <string>

#include "base/text.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

/// `[0]*3+[1]*58`.
std::string as_python_list(const Value::List& items) {
  std::vector<std::string> runs;
  for (auto first = items.begin(); first != items.end();) {
    const auto end = std::find_if(first, items.end(), [&](const Value& item) { return item != *first; });
    runs.push_back("[" + first->to_string() + "]*" + std::to_string(end - first));
    first = end;
  }
  return join(runs, "+");
}

}  // namespace

std::vector<Occurrence> all_occurrences(std::span<const Word> words, const FlagSet& flags) {
  const auto is_long_flag = [](const Word& word) { return word.text.starts_with("--"); };
  std::vector<Occurrence> occurrences;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const FlagSpec* spec = words[at].text.starts_with('-') ? flags.find(spelling_in(words[at])) : nullptr;
    if (spec == nullptr) {
      continue;
    }
    const std::size_t most_values = words[at].text.size() > spec->spelling.size() ? 0 : spec->most_words();
    std::size_t values = 0;
    while (values < most_values && at + values + 1 < words.size() && !is_long_flag(words[at + values + 1])) {
      ++values;
    }
    occurrences.push_back({spec, words.subspan(at, values + 1)});
    at += values;
  }
  return occurrences;
}

std::optional<edit::Setting> setting_for(const Edit& edit, const FlagSet& flags) {
  const FlagSpec& spec = *flags.spec_of(edit.flag);
  const bool is_on_or_absent = spec.is_switch() || spec.kind == Kind::Truthy;
  if (edit.value.is_none()) {
    return std::nullopt;
  }
  if (const bool wanted = edit.value.is_truthy(); is_on_or_absent && wanted == (spec.kind == Kind::Off)) {
    const bool is_default = flags.defaults()[edit.flag.index].is_truthy() == wanted;
    const FlagSpec* opposite = is_default ? nullptr : flags.switch_for(edit.flag, wanted);
    return opposite == nullptr ? std::nullopt : std::optional(edit::Setting{.spelling = opposite->spelling});
  }
  edit::Setting setting{.spelling = spec.spelling, .is_list = spec.is_list()};
  if (spec.kind == Kind::Truthy) {
    setting.values = {"True"};
  } else if (spec.kind == Kind::IntTuple && edit.value.type() == Value::Type::list) {
    setting.values = {replace_all(edit.value.to_string(), " ", ",")};
  } else if (spec.kind == Kind::LayerPattern && edit.value.type() == Value::Type::list) {
    setting.values = {as_python_list(edit.value.list())};
  } else if (!spec.is_switch()) {
    for (const Value& item : edit.value.type() == Value::Type::list ? edit.value.list() : Value::List{edit.value}) {
      setting.values.push_back(item.to_string());
    }
  }
  return setting;
}

Launch edited_launch(const Job& job, std::span<const Edit> edits) {
  const FlagSet& flags = job.setup->flags();
  Launch launch = *job.launch;
  std::vector<Word>& argv = launch.argv;
  for (const Edit& edit : edits) {
    if (edit.flag == flag::world_size) {
      launch.cluster.world_size = edit.value.integer();
      continue;
    }
    const std::vector<Occurrence> occurrences = all_occurrences(argv, flags);
    std::for_each(occurrences.rbegin(), occurrences.rend(), [&](const Occurrence& given) {
      if (given.spec->flag == edit.flag) {
        const auto first = argv.begin() + (given.words.data() - argv.data());
        argv.erase(first, first + std::ssize(given.words));
      }
    });
    if (const auto setting = setting_for(edit, flags)) {
      argv.push_back({.text = std::string(setting->spelling)});
      for (const std::string& value : setting->values) {
        argv.push_back({.text = value});
      }
    }
  }
  return launch;
}

}  // namespace trainplan
