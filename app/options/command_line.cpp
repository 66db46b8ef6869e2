#include "command_line.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::app {
namespace {

namespace po = boost::program_options;

constexpr Option k_help_option{"help,h", "", "show this help"};

[[noreturn]] void refuse_option(const Usage& usage, std::string_view word, FlagTest is_job_flag) {
  const std::string_view spelling = word.substr(0, word.find('='));
  std::vector<std::string_view> names;
  for (const Option& option : options_of(usage)) {
    names.push_back(long_name(option));
  }
  const std::string_view meant = nearest(spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size())),
                                         names);
  const std::string advice = is_job_flag != nullptr && is_job_flag(spelling) ? "the job's own flags go after `--`"
                             : meant.empty() ? fmt::format("see `trainplan {} --help`", usage.command)
                                             : fmt::format("did you mean --{}?", meant);
  throw Error(fmt::format("{} has no option {}; {}", usage.command, abridged(spelling), advice));
}

po::parsed_options parse_options(const std::vector<Option>& options, po::options_description& described,
                                 const Words& words) {
  for (const Option& option : options) {
    // Describing an option is slow, and most lines name few.
    const auto may_name_it = [&](std::string_view word) {
      return word.starts_with("--") ? word.substr(2).starts_with(long_name(option)) : word.starts_with('-');
    };
    if (std::ranges::any_of(words, may_name_it)) {
      described.add_options()(std::string(option.name).c_str(), new po::untyped_value(option.value_name.empty()));
    }
  }
  try {
    // Abbreviations would turn every new option into a break.
    const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
    return po::command_line_parser(words).options(described).style(style).allow_unregistered().run();
  } catch (const po::error& error) {
    throw Error(error.what());
  }
}

}  // namespace

std::string_view long_name(const Option& option) {
  return option.name.substr(0, option.name.find(','));
}

std::vector<Option> options_of(const Usage& usage) {
  std::vector<Option> options;
  for (const auto& group : usage.options) {
    options.insert(options.end(), group.begin(), group.end());
  }
  options.push_back(k_help_option);
  return options;
}

std::string help_text(const Usage& usage) {
  std::string text = fmt::format("Usage: trainplan {} {}\n\n{}\n\nOptions:\n", usage.command, usage.operands,
                                 usage.description);
  for (const Option& option : options_of(usage)) {
    const bool has_letter = contains(option.name, ",");
    const std::string form = fmt::format("{}--{} {}", has_letter ? fmt::format("-{}, ", option.name.back()) : "",
                                         long_name(option), option.value_name);
    const std::string choices = option.choices.empty() ? "" : ": " + replace_all(option.choices, " ", ", ");
    text += fmt::format("  {:26}{}{}\n", form, option.help, choices);
  }
  return fmt::format("{}\nExamples:\n{}", text, usage.examples);
}

CommandLine::CommandLine(const Usage& usage, const Words& words, FlagTest is_job_flag) {
  const auto separator = std::ranges::find(words, "--");
  if (separator != words.end()) {
    m_job_flags.emplace(separator + 1, words.end());
  }
  const std::vector<Option> options = options_of(usage);
  po::options_description described;
  for (const po::option& parsed : parse_options(options, described, {words.begin(), separator}).options) {
    if (parsed.unregistered) {
      refuse_option(usage, parsed.original_tokens.front(), is_job_flag);
    }
    if (parsed.position_key >= 0) {
      m_operands.insert(m_operands.end(), parsed.original_tokens.begin(), parsed.original_tokens.end());
    } else {
      m_values[parsed.string_key].push_back(parsed.value.empty() ? "" : parsed.value.front());
    }
  }
  for (const Option& option : options) {
    const auto choices = split_words(option.choices);
    if (choices.empty()) {
      continue;
    }
    m_defaults.emplace(long_name(option), choices.front());
    if (const std::string given = text(long_name(option)); std::ranges::count(choices, given) == 0) {
      throw Error(fmt::format("--{} takes {}, not '{}'", long_name(option),
                              join_prose(Words(choices.begin(), choices.end()), "or"), abridged(given)));
    }
  }
}

std::string CommandLine::text(std::string_view name) const {
  if (const auto given = m_values.find(name); given != m_values.end()) {
    return given->second.back();
  }
  const auto fallback = m_defaults.find(name);
  return fallback == m_defaults.end() ? "" : fallback->second;
}

Words CommandLine::texts(std::string_view name) const {
  return has(name) ? m_values.find(name)->second : Words();
}

Words CommandLine::names(std::string_view name) const {
  Words found;
  for (const std::string& value : texts(name)) {
    for (const std::string_view item : split(value, ',')) {
      if (!trim(item).empty()) {
        found.emplace_back(trim(item));
      }
    }
  }
  return found;
}

std::optional<std::int64_t> CommandLine::integer(std::string_view name, std::int64_t least, std::int64_t most) const {
  const auto number = parse_python_int(text(name));
  if (has(name) && (!number || *number < least || *number > most)) {
    throw Error(
      fmt::format("--{} takes a whole number from {} to {}, not '{}'", name, least, most, abridged(text(name))));
  }
  return number;
}

}  // namespace trainplan::app
