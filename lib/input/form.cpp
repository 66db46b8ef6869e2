#include "input/form.hpp"

#include <algorithm>
#include <span>

#include "base/ascii.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_script_endings[] = {".sh", ".bash", ".slurm", ".sbatch", ".sub", ".job"};
constexpr std::string_view k_document_endings[] = {".yaml", ".yml", ".json"};
constexpr std::string_view k_flag_file_endings[] = {".args", ".flags"};
constexpr std::string_view k_other_endings[] = {".py", ".md", ".rst", ".html", ".toml", ".ipynb", ".jsonl", ".csv"};

bool ends_in(std::string_view path, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) {
    return equals_ignoring_case(path.substr(path.size() - std::min(path.size(), ending.size())), ending);
  });
}

/// A Markdown fence or a `//` comment says nothing of the form, and that form's reader will name it.
std::string_view first_statement(std::string_view text) {
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (const std::string_view line = trim(text.substr(0, end));
        !line.empty() && line.front() != '#' && line != "\\" && !line.starts_with("```") && !line.starts_with("//")) {
      return line;
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return {};
}

bool starts_document(std::string_view line) {
  const std::string_view first_word = line.substr(0, line.find_first_of(" \t"));
  const std::size_t colon = first_word.find(':');
  const bool has_key = colon != std::string_view::npos && colon > 0 && first_word.find_first_of("=$/(") > colon;
  const bool starts_object = line == "{" || (line.starts_with('{') && contains(line, ":") && !contains(line, ";"));
  return has_key || starts_object || first_word == "---" || first_word == "%YAML";
}

}  // namespace

bool has_ending(std::string_view path) {
  const std::string_view name = file_name_of(path);
  const std::string_view ending = name.substr(std::min(name.rfind('.'), name.size()));
  return ending.size() > 1 && is_letter(ending[1]) &&
         std::ranges::all_of(ending.substr(1), [](char c) { return is_letter(c) || is_digit(c); });
}

bool has_script_ending(std::string_view path) {
  return ends_in(path, k_script_endings);
}

bool has_input_ending(std::string_view path) {
  return has_script_ending(path) || ends_in(path, k_document_endings) || ends_in(path, k_flag_file_endings);
}

bool has_shell_shebang(std::string_view text) {
  constexpr std::string_view k_byte_order_mark = "\xEF\xBB\xBF";
  text.remove_prefix(text.starts_with(k_byte_order_mark) ? k_byte_order_mark.size() : 0);
  return text.starts_with("#!") &&
         std::ranges::any_of(split_words(text.substr(2, text.find_first_of("\r\n") - 2)), [](std::string_view word) {
           return is_one_of(file_name_of(word), "sh bash dash ash ksh zsh");
         });
}

Form form_of(std::string_view path, std::string_view text) {
  constexpr std::size_t k_telling_bytes = 200;
  std::string line(first_statement(text).substr(0, k_telling_bytes));
  if (line.empty()) {
    return Form::empty;
  }
  if (ends_in(path, k_script_endings)) {
    return Form::script;
  }
  if (ends_in(path, k_other_endings)) {
    return Form::other;
  }
  if (const auto pasted = find_pasted_character(line)) {
    line = trim(pasted->retyped);
  }
  if (line.starts_with("--") && !starts_document(line)) {
    return Form::flag_file;
  }
  if (ends_in(path, k_document_endings)) {
    return Form::document;
  }
  if (text.starts_with("#!")) {
    return contains(text.substr(0, text.find('\n')), "sh") ? Form::script : Form::other;
  }
  if (starts_document(line)) {
    return Form::document;
  }
  return ends_in(path, k_flag_file_endings) ? Form::flag_file : Form::script;
}

}  // namespace trainplan
