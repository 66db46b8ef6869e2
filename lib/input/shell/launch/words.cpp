#include "input/shell/launch/words.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/table.hpp"
#include "input/shell/launch/launcher_options.hpp"

namespace trainplan::shell {
namespace {

bool takes_value(const Word& word) {
  return word.is_known() &&
         std::ranges::any_of(specs_spelled(word.text), [](const FlagSpec* spec) { return !spec->is_switch(); });
}

/// A variable that is left unset on purpose, for whoever runs the script to add flags through.
bool is_hook(const std::string& name) {
  const std::string lower = to_lower(name);
  return is_digits(name) || std::ranges::any_of(split(lower, '_'), [](std::string_view part) {
           return is_one_of(part, "extra additional optional custom user override overrides more");
         });
}

/// Whether bash's reading, with the unset variable left out, is likely what was meant: `run${SUFFIX}`.
bool is_optional_suffix(const Text& text) {
  const std::string_view bytes = text.bytes();
  const std::size_t first = bytes.find(Text::k_unknown_byte);
  return !text.unset()->is_expected && first > 0 && !contains(bytes.substr(first - 1), "/") &&
         std::ranges::any_of(bytes.substr(bytes.rfind('=', first) + 1), is_letter);
}

/// Whether nothing but flags follows, once the words that bash drops are dropped.
bool ends_values(std::span<const Field> rest) {
  const auto next = std::ranges::find_if(rest, [](const Field& field) { return field.count != Field::Count::none; });
  return next == rest.end() || looks_like_flag(next->text.bytes()) || next->count == Field::Count::any;
}

/// Flags that some way through the script adds would replace these values.
void unsettle_replaced_values(const Unknown& block, std::vector<Word>& argv) {
  bool is_replaced = false;
  for (Word& word : argv) {
    const bool is_flag = looks_like_flag(word.text);
    if (is_flag) {
      is_replaced = std::ranges::binary_search(block.flags, spelling_in(word));
    }
    if (is_replaced && word.is_known() && (!is_flag || contains(word.text, "="))) {
      word.state = Word::State::unknown;
      word.needs = block.needs;
    }
  }
}

void add_word(Draft& draft, const Field& field, Word word) {
  draft.launch.argv.push_back(std::move(word));
  draft.fields.push_back(&field);
}

void add_unset(Draft& draft, const Field& field, std::span<const Field> rest) {
  std::vector<Word>& argv = draft.launch.argv;
  const Unknown& variable = *field.text.unset();
  const bool is_dropped = field.count == Field::Count::none;
  const bool is_value = !argv.empty() && takes_value(argv.back()) && (!is_dropped || ends_values(rest));
  Word word = word_from(field);
  draft.lacks_argument |= is_digits(variable.name) && variable.is_expected && (is_value || !is_dropped);
  if (is_dropped && !is_value) {
    // A flag that no release has may be a fork's, and take the script's argument as its value.
    const bool may_be_value = is_digits(variable.name) && !argv.empty() && argv.back().text.starts_with("--") &&
                              specs_spelled(spelling_in(argv.back())).empty();
    if (may_be_value || (!is_hook(variable.name) && variable.is_expected)) {
      word.state = Word::State::unknown_block;
      add_word(draft, field, std::move(word));
    } else if (!is_hook(variable.name)) {
      draft.gaps.push_back({Gap::Kind::flags, &variable, field.text.source()});
    }
    return;
  }
  if (variable.is_expected) {
    add_word(draft, field, std::move(word));
    return;
  }
  const std::string text = field.text.value();
  const std::string flag(is_value ? argv.back().text : spelling_in(text));
  draft.gaps.push_back({Gap::Kind::value, &variable, field.text.runs().back().source, flag});
  if (is_dropped) {
    argv.back().is_reported = true;
    argv.back().needs = variable.needs;
  } else {
    add_word(draft, field, {.text = text, .where = word.where, .needs = word.needs, .is_reported = true});
  }
}

void find_launcher_gaps(const Start& start, Draft& draft) {
  const std::span<const Field> options = start.launcher_options;
  const bool is_sized = std::ranges::any_of(options,
                                            [](const Field& field) { return is_size_option(field.text.bytes()); });
  for (std::size_t i = 0; i < options.size(); ++i) {
    const Unknown* variable = options[i].text.unset();
    if (variable == nullptr) {
      continue;
    }
    const std::string own = options[i].text.value();
    const std::string_view before = i > 0 ? options[i - 1].text.bytes() : "";
    const bool is_value = own.empty() && looks_like_flag(before) && launcher_option_takes_value(before);
    const Location where = options[i].text.runs().back().source;
    // No scheduler sets WORLD_SIZE to msrun's total.
    if (variable->is_expected && !(variable->name == "WORLD_SIZE" && before == "--worker_num")) {
      draft.lacks_argument |= is_digits(variable->name);
    } else if (is_value || (looks_like_flag(own) && own.ends_with('='))) {
      draft.gaps.push_back(
        {Gap::Kind::value, variable, where, is_value ? std::string(before) : own.substr(0, own.size() - 1)});
    } else if (!is_sized && options[i].count == Field::Count::none && !is_hook(variable->name)) {
      draft.gaps.push_back({Gap::Kind::launcher_options, variable, where});
    }
  }
}

void read_environment(const Start& start, const Call& call, std::vector<Variable>& env) {
  const auto set = [&](std::string_view name, const Text& value) {
    Word word = word_from({value});
    word.defined = value.source();
    word.variable = word.variable.empty() ? name : word.variable;
    if (const Unknown* unset = value.unset(); unset != nullptr && word.is_known()) {
      word = {.text = value.shown(), .state = Word::State::unknown, .where = word.where, .needs = unset->needs};
    }
    env.push_back({std::string(name), std::move(word)});
  };
  for (const auto& [name, value] : call.env) {
    set(name, value);
  }
  // A wrapper that is not known is taken to set these as `env` does.
  for (const Field& field : start.prefix.subspan(std::min(call.wrapper_size, start.prefix.size()))) {
    const std::size_t equals = field.text.bytes().find('=');
    const std::string_view name = field.text.bytes().substr(0, equals);
    if (&field == start.launcher) {
      break;
    }
    if (equals != std::string_view::npos && is_variable_name(name)) {
      std::erase_if(env, [&](const Variable& variable) { return variable.name == name; });
      set(name, field.text.slice(equals + 1));
    }
  }
}

}  // namespace

Word word_from(const Field& field) {
  const Text& text = field.text;
  Word word{.where = field.place()};
  const Unknown* unknown = text.unknown();
  if (unknown == nullptr && text.unset() != nullptr && !is_optional_suffix(text)) {
    unknown = text.unset();
  }
  word.text = unknown != nullptr ? text.shown() : text.value();
  if (unknown != nullptr) {
    const bool is_block = field.count == Field::Count::any;
    word.state = is_block ? Word::State::unknown_block : Word::State::unknown;
    word.needs = unknown->needs;
  }
  // Only a value that is all of one assignment can be changed by editing that.
  const auto runs = text.runs();
  const bool is_attached = runs.size() == 2 && text.bytes()[runs[0].end - 1] == '=';
  if ((runs.size() == 1 || is_attached) && runs.back().use) {
    word.defined = runs.back().source;
    word.variable = runs.back().variable;
  }
  return word;
}

void read_words(const Start& start, const Call& call, Draft& draft) {
  draft.launch.entry = word_from(*start.entry);
  draft.launch.argv.reserve(start.arguments.size());
  for (std::size_t i = 0; i < start.arguments.size(); ++i) {
    const Field& field = start.arguments[i];
    const Unknown* unknown = field.text.unknown();
    if (unknown == nullptr && field.text.unset() != nullptr) {
      const std::string rest = field.text.value();
      if (rest.empty() || (looks_like_flag(rest) && rest.ends_with('='))) {
        add_unset(draft, field, start.arguments.subspan(i + 1));
        continue;
      }
    }
    if (unknown != nullptr && !unknown->flags.empty()) {
      unsettle_replaced_values(*unknown, draft.launch.argv);
    }
    add_word(draft, field, word_from(field));
  }
  find_launcher_gaps(start, draft);
  read_environment(start, call, draft.launch.env);
}

}  // namespace trainplan::shell
