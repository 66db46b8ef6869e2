#include "input/log/printed_arguments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/convert.hpp"
#include "flags/flag_set.hpp"
#include "flags/handles.hpp"
#include "input/log/lines.hpp"

namespace trainplan::log {
namespace {

/// A stock release deletes a few of its parser's attributes before it prints them, and adds some of its own.
constexpr std::ptrdiff_t k_most_deleted = 20;
constexpr std::ptrdiff_t k_most_derived = 20;

/// Their defaults come from the place where the job runs, or are printed in a form that no flag takes.
constexpr Flag k_passed_over[] = {flag::auto_settings_work_dir, flag::prompt_type_path, flag::exit_signal,
                                  flag::inprocess_active_world_size};

struct Entry {
  Location name;
  Location value;
};

using Entries = std::map<std::string_view, Entry>;

/// Model Optimizer's are there only if that is installed.
bool is_optional(std::string_view attribute) {
  return attribute.starts_with("export_");
}

std::set<std::string_view> attributes_of(const Stack& stack) {
  std::set<std::string_view> names;
  for (const FlagSpec& spec : all_flag_specs()) {
    if (stack.is(spec.stacks) && !is_optional(spec.attribute)) {
      names.insert(spec.attribute);
    }
  }
  return names;
}

const Stack& nearest_release(const Entries& entries, Run& run) {
  const Stack* nearest = nullptr;
  std::ptrdiff_t least = 0;
  const auto named = std::ranges::count_if(entries, [](const auto& entry) { return !is_optional(entry.first); });
  for (const Stack& stack : all_stacks()) {
    const std::set<std::string_view> own = attributes_of(stack);
    const auto shared = std::ranges::count_if(own, [&](std::string_view name) { return entries.contains(name); });
    const std::ptrdiff_t missing = std::ssize(own) - shared;
    const std::ptrdiff_t extra = named - shared;
    if (nearest == nullptr || missing + extra <= least) {
      nearest = &stack;
      least = missing + extra;
      run.is_from_other_code = missing > k_most_deleted || extra > k_most_derived;
    }
  }
  return *nearest;
}

/// Python's names for a type or a member of an enumeration, as a flag takes them.
std::string as_typed(std::string_view text) {
  if (text.starts_with("torch.")) {
    text.remove_prefix(6);
    return text.starts_with("bfloat") ? "bf16" : text == "uint8" ? "fp8" : replace_all(text, "float", "fp");
  }
  if (text.starts_with('<') && text.ends_with('>') && contains(text, ": ")) {
    text = text.substr(1, text.find(':') - 1);
  }
  for (const std::string_view kind :
       {"AttnBackend.", "CudaGraphScope.", "CudaGraphModule.", "InferenceCudaGraphScope."}) {
    text.remove_prefix(text.starts_with(kind) ? kind.size() : 0);
  }
  return std::string(text);
}

std::vector<std::string> items_in(std::string_view text) {
  std::vector<std::string> items;
  char quote = 0;
  std::size_t start = 1;
  for (std::size_t at = 1; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote != 0 || letter == '\'' || letter == '"') {
      quote = quote == 0 ? letter : letter == quote ? '\0' : quote;
    } else if (contains(",])}", {&letter, 1})) {
      const std::string_view item = trim(text.substr(start, at - start));
      if (!item.empty()) {
        items.push_back(item.front() == '\'' || item.front() == '"' ? std::string(item.substr(1, item.size() - 2))
                                                                    : as_typed(item));
      }
      if (letter != ',') {
        break;
      }
      start = at + 1;
    }
  }
  return items;
}

/// Another rank's text can stand between a value and the end of its line.
std::string own_part(std::string_view text, const FlagSpec* spec) {
  for (const std::string_view word : {"True", "False", "None"}) {
    if (text.starts_with(word)) {
      return std::string(word);
    }
  }
  const bool is_number = spec == nullptr || spec->kind == Kind::Int || spec->kind == Kind::Real ||
                         spec->kind == Kind::LayerPattern;
  for (std::size_t size = std::min(text.find_first_not_of("0123456789+-.e"), text.size()); is_number && size > 0;
       --size) {
    if (parse_python_float(text.substr(0, size))) {
      return std::string(text.substr(0, size));
    }
  }
  const std::string typed = as_typed(text);
  std::string_view longest;
  for (const std::string_view choice : split_words(spec != nullptr ? spec->choices : "")) {
    longest = typed.starts_with(choice) && choice.size() > longest.size() ? choice : longest;
  }
  return longest.empty() ? typed : std::string(longest);
}

Value value_of(std::string_view word) {
  if (word == "None") {
    return {};
  }
  if (word == "True" || word == "False") {
    return word == "True";
  }
  if (const auto whole = parse_python_int(word)) {
    return *whole;
  }
  const auto real = parse_python_float(word);
  return real ? Value(*real) : Value(word);
}

/// One attribute's value, and the words that would give it.
class PrintedValue {
public:
  PrintedValue(std::string_view text, const FlagSpec* spec)
      : m_is_list(text.starts_with('[') || text.starts_with('(') || text.starts_with('{')) {
    if (spec != nullptr && (spec->kind == Kind::Json || (spec->kind == Kind::Text && text.starts_with("[[")))) {
      m_is_list = false;
    }
    m_words = m_is_list ? items_in(text) : std::vector{own_part(text, spec)};
  }

  Value value() const {
    Value::List items;
    std::ranges::transform(m_words, std::back_inserter(items), value_of);
    return m_is_list ? Value(std::move(items)) : items.front();
  }

  std::vector<std::string> words_for(const FlagSpec& spec) const {
    if (!m_is_list || spec.is_list()) {
      return m_words;
    }
    return {spec.kind == Kind::LayerPattern ? fmt::format("[{}]", join(m_words, ",")) : join(m_words, ",")};
  }

private:
  bool m_is_list;
  std::vector<std::string> m_words;
};

void add_flag(const FlagSet& flags, const FlagSpec& spec, const PrintedValue& printed, const Entry& entry,
              Launch& launch) {
  const Value value = printed.value();
  const Value& usual = flags.defaults()[spec.flag.index];
  if (value.is_none() || value == usual || (value.type() == Value::Type::list && value.list().empty())) {
    return;
  }
  if (spec.is_switch()) {
    const FlagSpec* chosen = flags.switch_for(spec.flag, value.is_truthy());
    if (chosen != nullptr && (usual.is_none() || value.is_truthy() != usual.is_truthy())) {
      launch.argv.push_back({.text = std::string(chosen->spelling), .where = entry.name});
    }
    return;
  }
  const std::vector<std::string> words = printed.words_for(spec);
  if (words.size() == 1 && !spec.is_list() && convert_word(spec, words.front()).value == usual) {
    return;
  }
  launch.argv.push_back({.text = std::string(spec.spelling), .where = entry.name});
  for (const std::string& text : words) {
    Word& word = launch.argv.emplace_back(Word{.text = text, .where = entry.value});
    const bool is_like_flag = text.starts_with('-') && !parse_python_float(text);
    if (is_like_flag || convert_word(spec, text).fault != Conversion::Fault::none) {
      word.state = Word::State::unknown;
      word.needs = fmt::format("the value of {}, which the log has in another form", spec.spelling);
    }
  }
}

}  // namespace

void read_arguments(std::span<const Location> lines, Launch& launch, Run& run) {
  Entries entries;
  for (const Location& line : lines) {
    const Argument argument = argument_in(line.text()).value();
    const auto place = [&](std::string_view part) {
      return part.empty()
               ? line
               : line.file->span(static_cast<std::size_t>(part.data() - line.file->text.data()), part.size());
    };
    entries[argument.name] = {place(argument.name),
                              argument.value.empty() ? line.file->span(line.end(), 0) : place(argument.value)};
  }
  const Stack& stack = nearest_release(entries, run);
  launch.stack = stack.label();
  const FlagSet flags(stack);
  if (const auto layer_wise = entries.find("use_layer_wise_distributed_optimizer");
      layer_wise != entries.end() && layer_wise->second.value.text().starts_with("True")) {
    run.cleared_switches.push_back({.text = "--use-distributed-optimizer", .where = layer_wise->second.name});
  }
  for (std::size_t index = 0; index < all_attributes().size(); ++index) {
    const Flag attribute{static_cast<std::uint16_t>(index)};
    const FlagSpec* spec = flags.spec_of(attribute);
    const auto entry = entries.find(spec != nullptr ? spec->attribute : all_attributes()[index].name);
    if (entry == entries.end() || std::ranges::count(k_passed_over, attribute) > 0) {
      continue;
    }
    const PrintedValue printed(entry->second.value.text(), spec);
    const Value& value = run.printed.emplace_back(Run::Printed{attribute, printed.value(), entry->second.value}).value;
    if (attribute == flag::stage && !value.is_none()) {
      // Only this entry script looks at it.
      launch.entry = Word{.text = "posttrain_gpt.py", .where = entry->second.name};
    }
    if (spec != nullptr) {
      add_flag(flags, *spec, printed, entry->second, launch);
    } else if (attribute == flag::world_size && value.type() == Value::Type::integer && value.integer() > 0 &&
               value.integer() <= limits::k_world_size) {
      launch.cluster = {.world_size = value.integer(), .where = entry->second.value};
    }
  }
}

}  // namespace trainplan::log
