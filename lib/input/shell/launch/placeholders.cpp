#include "input/shell/launch/placeholders.hpp"

#include <algorithm>
#include <iterator>

#include "base/text.hpp"
#include "flags/argparse.hpp"

namespace trainplan::shell {
namespace {

bool is_placeholder_noun(std::string_view word) {
  return is_one_of(word, "path dir directory folder file ckpt checkpoint addr address ip port data dataset tokenizer");
}

/// How many of the fields make up a phrase such as `path to save the weights`, if they start with one.
std::size_t phrase_size(std::span<const Field> fields) {
  const auto is_plain_word = [](const Field& field) {
    return !field.text.empty() && std::ranges::all_of(field.text.bytes(), is_letter);
  };
  const std::span phrase(fields.begin(), std::ranges::find_if_not(fields, is_plain_word));
  const auto is_noun_with_link = [](const Field& noun, const Field& link) {
    return is_placeholder_noun(to_lower(noun.text.bytes())) && is_one_of(to_lower(link.text.bytes()), "to for of");
  };
  return std::ranges::adjacent_find(phrase, is_noun_with_link) != phrase.end() ? phrase.size() : 0;
}

/// A template's `{{ name }}` that was in quotes, where the parser does not look for it.
std::size_t template_field_size(std::span<const Field> fields, std::string_view value) {
  if (value.starts_with("{{") && value.ends_with("}}") && value.size() > 4) {
    return is_variable_name(replace_all(value.substr(2, value.size() - 4), ".", "_")) ? 1 : 0;
  }
  const auto closer = std::ranges::find_if(fields,
                                           [](const Field& field) { return field.text.bytes().starts_with("}}"); });
  return value == "{{" && closer != fields.end() ? static_cast<std::size_t>(closer - fields.begin()) + 1 : 0;
}

/// How many of the fields make up a placeholder that starts with the first.
std::size_t placeholder_size(std::span<const Field> fields) {
  constexpr std::size_t k_most_words = 16;
  constexpr std::size_t k_longest = 200;
  const std::string_view first = fields.front().text.bytes();
  if (const Unknown* unknown = fields.front().text.unknown(); unknown != nullptr && unknown->is_placeholder) {
    return 1;
  }
  if (looks_like_flag(first) && !contains(first, "=")) {
    return 0;
  }
  if (const std::size_t size = phrase_size(fields.first(std::min(fields.size(), k_most_words))); size > 0) {
    return size;
  }
  const std::string_view value = looks_like_flag(first) ? first.substr(std::min(first.find('='), first.size() - 1) + 1)
                                                        : first;
  if (value.starts_with("{{")) {
    return template_field_size(fields.first(std::min(fields.size(), k_most_words)), value);
  }
  if (value.size() < 4 || value.size() > k_longest ||
      std::ranges::none_of(value, [](char c) { return c == 'y' || c == 'Y' || c == '<' || c == 'p' || c == 'P'; })) {
    return 0;
  }
  std::string phrase = to_lower(value);
  if (contains("/" + phrase, "/path/to/") || contains(phrase, "path_to_")) {
    return 1;
  }
  const bool is_bracketed = phrase.front() == '<' && is_letter(phrase[1]);
  const std::size_t your = ("/" + phrase).find("/your");
  if (!is_bracketed && (your == std::string::npos || is_letter(phrase[your + 4]))) {
    return 0;
  }
  std::size_t size = 1;
  for (; size < std::min(fields.size(), k_most_words) && !looks_like_flag(fields[size].text.bytes()) &&
         !fields[size].text.bytes().ends_with(".py") && !fields[size].text.empty();
       ++size) {
    phrase += " " + to_lower(fields[size].text.bytes().substr(0, k_longest));
  }
  std::ranges::replace_if(phrase, [](char c) { return !is_letter(c); }, ' ');
  const auto words = split_words(phrase);
  const bool is_unclosed = is_bracketed && !contains(value, ">");
  return is_unclosed || (words.size() <= k_most_words && std::ranges::any_of(words, is_placeholder_noun)) ? size : 0;
}

/// The same among a launcher's options, where plain words such as `master node ip` can be no value.
std::size_t launcher_placeholder_size(std::span<const Field> fields) {
  constexpr std::size_t k_most_fields = 16;
  std::vector<std::string_view> words;
  std::size_t size = 0;
  for (; size < std::min(fields.size(), k_most_fields) && !looks_like_flag(fields[size].text.bytes()); ++size) {
    std::ranges::copy(split_words(fields[size].text.bytes()), std::back_inserter(words));
  }
  const auto is_plain = [](std::string_view word) { return std::ranges::all_of(word, is_letter); };
  const auto names_address = [](std::string_view word) { return is_one_of(to_lower(word), "addr address ip port"); };
  return words.size() > 1 && std::ranges::all_of(words, is_plain) && std::ranges::any_of(words, names_address)
           ? size
           : placeholder_size(fields);
}

/// Notes the first `size` fields as a placeholder, and gives that number back.
std::size_t note_placeholder(std::span<const Field> fields, std::size_t size, std::string_view flag, Draft& draft) {
  constexpr std::size_t k_widest_span = 250;
  if (size > 0) {
    const Text& first = fields.front().text;
    const auto run = std::ranges::find_if(first.runs(), [](const Text::Run& each) { return each.use || each.unknown; });
    Location where = run != first.runs().end() ? run->source : first.source();
    const Location last = fields[size - 1].text.runs().back().source;
    if (where.file == last.file && where.offset < last.offset && last.offset - where.offset < k_widest_span) {
      where.length = last.offset + last.length - where.offset;
    }
    draft.placeholders.push_back({where ? where : fields.front().place(), std::string(flag)});
  }
  return size;
}

}  // namespace

void find_placeholders(const Start& start, Draft& draft) {
  std::string_view flag;
  const auto follow_flags = [&](const Field& field) {
    const std::string_view word = field.text.bytes();
    flag = looks_like_flag(word) ? spelling_in(word) : flag;
  };
  for (std::span<const Field> rest = start.launcher_options; !rest.empty();) {
    follow_flags(rest.front());
    rest = rest.subspan(std::max<std::size_t>(1, note_placeholder(rest, launcher_placeholder_size(rest), flag, draft)));
  }
  const Field* end = nullptr;
  for (std::size_t i = 0; i < draft.fields.size(); ++i) {
    const Field* field = draft.fields[i];
    follow_flags(*field);
    if (end == nullptr || field >= end) {
      const std::span rest(field, start.arguments.data() + start.arguments.size());
      end = field + note_placeholder(rest, placeholder_size(rest), flag, draft);
    }
    if (field < end) {
      draft.launch.argv[i].is_reported = true;
      draft.launch.argv[i].needs = "a value in place of the placeholder";
    }
  }
}

}  // namespace trainplan::shell
