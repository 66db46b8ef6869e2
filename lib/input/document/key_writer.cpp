#include "input/document/key_writer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/ascii.hpp"
#include "base/json_tree.hpp"
#include "base/json_writer.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/job_settings.hpp"
#include "input/document/key_scan.hpp"
#include "input/document/yaml_faults.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

/// A flag of one word, which the stack takes apart itself.
struct ListInOneWord {
  std::string_view spelling;
  /// Empty for a Python list.
  std::string_view separator;
};

constexpr ListInOneWord k_lists_in_one_word[] = {
  {"--compress-activation", ","},
  {"--hccl-group-buffer", ";"},
  {"--interleave-probs", ","},
  {"--linear-attention-freq", ""},
  {"--long-factor", ","},
  {"--moe-layer-freq", ""},
  {"--no-rope-freq", ""},
  {"--noop-layers", ","},
  {"--num-layer-list", ","},
  {"--pipeline-num-transformer-layers", ""},
  {"--recompute-module-list", ""},
  {"--short-factor", ","},
  {"--split", ","},
  {"--swap-modules", ","},
  {"--window-attn-skip-freq", ""},
  {"--window-size", ","},
};

const ListInOneWord* list_in_one_word(std::string_view spelling) {
  const auto* found = std::ranges::find(k_lists_in_one_word, spelling, &ListInOneWord::spelling);
  return found == std::end(k_lists_in_one_word) ? nullptr : found;
}

bool is_plain_word(const Node& value, std::string_view word) {
  return value.is_scalar() && !value.is_quoted && equals_ignoring_case(value.text, word);
}

/// Of numbers and lists, this is also the Python text.
std::string json_text_of(const Node& node) {
  if (!node.is_list() && !node.is_map()) {
    if (is_plain_word(node, "true") || is_plain_word(node, "false")) {
      return to_lower(node.text);
    }
    if (node.is_null() || (!node.is_quoted && is_valid_json(node.text))) {
      return node.is_null() ? "null" : node.text;
    }
    return std::string(trim(JsonWriter().value(node.text).finish()));
  }
  std::vector<std::string> parts;
  parts.reserve(node.items.size() + node.entries.size());
  for (const Node* item : node.items) {
    parts.push_back(item->is_scalar() && is_python_int(item->text) ? item->text : json_text_of(*item));
  }
  for (const auto& [key, value] : node.entries) {
    parts.push_back(fmt::format("{}:{}", trim(JsonWriter().value(key->text).finish()), json_text_of(*value)));
  }
  return node.is_list() ? fmt::format("[{}]", join(parts, ",")) : fmt::format("{{{}}}", join(parts, ","));
}

/// Makes the words of one key.
class KeyWriter {
public:
  KeyWriter(const Node& key, const Node& value, Variables& variables, Reading& reading)
      : m_key(key), m_value(value), m_variables(variables), m_reading(reading), m_argv(reading.launch().argv) {}

  void run() {
    auto flag = flag_for_key(m_key.text, m_reading.options().extra_flags, stated_release());
    if (const auto pasted = flag ? std::nullopt : find_pasted_character(m_key.text)) {
      m_reading.report(text_rules::k_pasted_character, m_key.where,
                       fmt::format("this key holds {}", pasted->description),
                       fmt::format("retype it as `{}`", abridged(trim(pasted->retyped))));
      flag = flag_for_key(pasted->retyped, m_reading.options().extra_flags);
      if (!flag) {
        m_reading.launch().has_lost_flags = true;
        return;
      }
    }
    if (m_value.is_null() && (m_value.where.length == 0 || (flag && is_switch(flag->kind)))) {
      report_empty(flag && is_switch(flag->kind));
    } else if (flag) {
      write_flag(*flag);
    } else if (is_broken_group()) {
      throw Refusal{
        syntax_fault(*m_value.where.file, m_value.where.offset, "a key, a colon and a value were expected here")};
    } else if (!write_cluster_key() && !write_attribute()) {
      write_unknown();
    }
  }

private:
  static bool is_switch(Kind kind) { return kind == Kind::On || kind == Kind::Off; }

  StackSet stated_release() const {
    const std::string& label = m_reading.options().stack.empty() ? m_reading.launch().stack : m_reading.options().stack;
    return contains(label, "@") ? stack_named(label).bit : k_all_stacks;
  }

  std::string name() const { return abridged(m_key.text); }

  /// If no line of a group has a proper colon, YAML reads them all as one text. Any other value may start below its
  /// key.
  bool is_broken_group() const {
    if (!m_value.is_scalar() || m_value.is_quoted || m_value.where.line() <= m_key.where.line()) {
      return false;
    }
    return std::ranges::any_of(split(m_value.where.text(), '\n'), [&](std::string_view line) {
      line = trim(line);
      const std::string_view name = leading_name(line);
      return name.size() < line.size() && line[name.size()] != '/' && line[name.size()] != ',' &&
             flag_for_key(name, m_reading.options().extra_flags);
    });
  }

  void report_about(std::string_view spelling, const RuleInfo& rule, Location where, std::string message,
                    std::string help) {
    Diagnostic finding = finding_at(rule, where, std::move(message), std::move(help));
    if (!spelling.empty()) {
      finding.flags.emplace_back(spelling);
    }
    report(m_reading.launch().diagnostics, std::move(finding));
  }

  void report_empty(bool is_for_switch) {
    m_reading.report(text_rules::k_empty_value, m_key.where,
                     fmt::format("`{}` has no value, so it passes no flag", name()),
                     is_for_switch ? "write `true` or `false`" : "give it a value, or remove it");
  }

  void add_flag_word(std::string_view spelling) {
    m_argv.push_back({.text = std::string(spelling), .where = m_key.where});
  }

  /// `--flag=value`, the only form in which the parser takes any value at all.
  void add_joined(std::string_view spelling, Word value) {
    value.text = fmt::format("{}={}", spelling, value.text);
    m_argv.push_back(std::move(value));
  }

  void reject_shape(const KeyedFlag& flag, std::string_view wanted) {
    report_about(flag.spelling, text_rules::k_wrong_value_shape, m_value.where,
                 fmt::format("`{}` takes {}", name(), wanted), retyping_help(m_value.text));
    add_joined(flag.spelling, {.text = m_value.text, .where = m_value.where, .is_reported = true});
  }

  void write_flag(const KeyedFlag& flag) {
    if (is_switch(flag.kind) || flag.kind == Kind::Truthy) {
      write_switch(flag);
    } else if ((flag.kind == Kind::Tristate || flag.kind == Kind::Boolean) && truth_of(m_value.text)) {
      write_values(flag, {{.text = *truth_of(m_value.text) ? "true" : "false", .where = m_value.where}});
    } else if (m_value.is_null() || is_plain_word(m_value, "false") || (m_value.is_list() && m_value.items.empty())) {
      return;
    } else if (is_plain_word(m_value, "true")) {
      if (FlagSpec{.kind = flag.kind}.fewest_words() == 0) {
        add_flag_word(flag.spelling);
      } else {
        reject_shape(flag, fmt::format("{}; it is not a switch", describe(flag.kind)));
      }
    } else if (m_value.is_scalar()) {
      write_values(flag, split_if_list(flag, word_of(flag, m_value)));
    } else if (takes_json(flag)) {
      write_values(flag, {{.text = json_text_of(m_value), .where = m_value.where}});
    } else {
      write_list(flag);
    }
  }

  void write_switch(const KeyedFlag& flag) {
    Word word = m_variables.expand(m_value.text, m_value.where);
    const auto truth = m_value.is_null() ? std::optional(false) : truth_of(word.text);
    if (!word.is_known()) {
      // A switch takes no value, so the parser must be kept from reporting this one.
      word.is_reported = true;
      add_joined(flag.spelling, std::move(word));
    } else if (!truth) {
      reject_shape(flag, "true or false");
    } else if (*truth && flag.kind == Kind::Truthy) {
      write_values(flag, {{.text = "True", .where = m_value.where}});
    } else if (*truth) {
      add_flag_word(flag.spelling);
    } else if (flag.kind == Kind::On && flag.spec != nullptr) {
      warn_if_on_by_default(*flag.spec);
    }
  }

  void warn_if_on_by_default(const FlagSpec& spec) {
    const auto is_on = [](const FlagSpec* s) {
      return s->default_text != nullptr && std::string_view(s->default_text) == "true";
    };
    if (!std::ranges::all_of(specs_spelled(spec.spelling), is_on)) {
      return;
    }
    const auto off = std::ranges::find_if(
      all_flag_specs(), [&](const FlagSpec& s) { return s.flag == spec.flag && s.kind == Kind::Off; });
    report_about(spec.spelling, text_rules::k_false_has_no_effect, m_value.where,
                 fmt::format("`{}` is on by default, and false does not turn it off", name()),
                 off == all_flag_specs().end() ? "no flag turns it off; remove the key"
                                               : fmt::format("write `{}: true`", key_for_spelling(off->spelling)));
  }

  Word word_of(const KeyedFlag& flag, const Node& scalar) {
    Word word = m_variables.expand(scalar.text, scalar.where);
    check_commands(scalar.text, word, m_reading.launch());
    if (is_ascii(scalar.text)) {
      return word;
    }
    check_encoding(scalar.text, scalar.where, m_reading.launch());
    const bool is_text = flag.kind == Kind::Text || flag.kind == Kind::Texts || flag.kind == Kind::TextsOrNone;
    if (auto finding = is_text ? pasted_in_value(m_key, scalar) : std::nullopt) {
      finding->flags.emplace_back(flag.spelling);
      // Megatron picks the numbers out of --split, whatever stands between them.
      word.is_reported = (list_in_one_word(flag.spelling) != nullptr && flag.spelling != "--split") ||
                         (flag.spec != nullptr && !flag.spec->choices.empty());
      finding->severity = word.is_reported ? Severity::error : Severity::warning;
      report(m_reading.launch().diagnostics, std::move(*finding));
    }
    return word;
  }

  /// `8 8 100` is three words for a flag that takes a list. A path keeps its blanks, unless it is a blend.
  std::vector<Word> split_if_list(const KeyedFlag& flag, const Word& word) const {
    if (!FlagSpec{.kind = flag.kind}.is_list()) {
      return {word};
    }
    std::vector<Word> parts = split_on_blanks(word);
    const bool is_free_text = flag.spelling.ends_with("-path") || contains(flag.spelling, "token") ||
                              flag.spec == nullptr;
    if (parts.size() < 2 || (is_free_text && !is_blend(parts))) {
      return {word};
    }
    check_word_count(m_argv.size() + parts.size(), word.where);
    return parts;
  }

  /// A weight leads it, or each part starts a path of its own.
  static bool is_blend(std::span<const Word> parts) {
    const auto starts_path = [](const Word& part) {
      return contains("/$", part.text.substr(0, 1)) || part.text.starts_with("./") || part.text.starts_with("../");
    };
    return parse_python_float(parts.front().text) || std::ranges::all_of(parts.subspan(1), starts_path);
  }

  void write_list(const KeyedFlag& flag) {
    const ListInOneWord* in_one_word = list_in_one_word(flag.spelling);
    if (in_one_word != nullptr && in_one_word->separator.empty()) {
      const std::string_view written = m_value.where.text();
      const bool is_python = written.find_first_not_of("[], 0123456789") == std::string_view::npos;
      write_values(flag, {m_variables.expand(is_python ? std::string(written) : json_text_of(m_value), m_value.where)});
      return;
    }
    const bool takes_list = FlagSpec{.kind = flag.kind}.is_list();
    if (!takes_list && in_one_word == nullptr && !(flag.spec == nullptr && flag.kind == Kind::Text)) {
      reject_shape(flag, fmt::format("{}, not a list", describe(flag.kind)));
      return;
    }
    if (!std::ranges::all_of(m_value.items, &Node::is_scalar)) {
      reject_shape(flag, "a list of plain values, with no empty item, list or group inside");
      return;
    }
    std::vector<Word> words;
    words.reserve(m_value.items.size());
    for (const Node* item : m_value.items) {
      std::ranges::move(split_if_list(flag, word_of(flag, *item)), std::back_inserter(words));
      check_word_count(words.size(), item->where);
    }
    if (!takes_list) {
      words = {joined(words, in_one_word != nullptr ? in_one_word->separator : ",")};
    }
    write_values(flag, std::move(words));
  }

  Word joined(std::span<const Word> words, std::string_view separator) const {
    Word whole{.where = m_value.where};
    for (const Word& word : words) {
      whole.text.append(&word == words.data() ? "" : separator).append(word.text);
      whole.is_reported = whole.is_reported || word.is_reported;
      if (!word.is_known() && whole.is_known()) {
        whole.state = word.state;
        whole.needs = word.needs;
      }
    }
    return whole;
  }

  static bool looks_like_flag(const Word& word) {
    return word.text.starts_with('-') && word.text.find_first_not_of("0123456789", 1) != std::string::npos;
  }

  void write_values(const KeyedFlag& flag, std::vector<Word> words) {
    if (words.size() == 1 && looks_like_flag(words.front())) {
      add_joined(flag.spelling, std::move(words.front()));
    } else if (m_value.is_scalar() && words.size() > 1 && std::ranges::count(words, "-", &Word::text) > 0) {
      reject_shape(flag, "a list whose every item starts with `- `, and the first does not");
    } else if (std::ranges::any_of(words, [](const Word& word) { return word.text.starts_with("--"); })) {
      reject_shape(flag, "no item that starts with `--`, which the parser would take for a flag");
    } else {
      add_flag_word(flag.spelling);
      std::ranges::move(words, std::back_inserter(m_argv));
    }
  }

  bool write_cluster_key() {
    const std::string key = key_for_spelling(spelling_for_key(m_key.text));
    if (std::ranges::count(k_cluster_keys, key) == 0) {
      return false;
    }
    m_reading.report(text_rules::k_invalid_setting, m_key.where, fmt::format("`{}` is not a flag", name()),
                     "move it under `cluster:`");
    return true;
  }

  /// Answers a key that is the stack's name for a value, and carries on with the flag that was meant.
  bool write_attribute() {
    const std::string attribute = key_for_spelling(spelling_for_key(m_key.text));
    const auto is_named = [&](std::string_view other) { return equals_ignoring_case(other, attribute); };
    const auto spec = std::ranges::find_if(all_flag_specs(), is_named, &FlagSpec::attribute);
    if (spec == all_flag_specs().end()) {
      if (std::ranges::none_of(all_attributes(), is_named, &Attribute::name)) {
        return false;
      }
      const std::string_view help = attribute == "virtual_pipeline_model_parallel_size"
                                      ? "set `num_layers_per_virtual_pipeline_stage` instead"
                                    : attribute == "params_dtype" ? "write `bf16: true` or `fp16: true`"
                                                                  : "remove it";
      report_about({}, text_rules::k_key_is_attribute, m_key.where,
                   fmt::format("`{}` is not a flag: the stack works this value out itself", name()), std::string(help));
      return true;
    }
    const std::string key = key_for_spelling(spec->spelling);
    const bool is_off = spec->kind == Kind::Off;
    const bool wants_off = !truth_of(m_value.text).value_or(true);
    report_about(
      spec->spelling, text_rules::k_key_is_attribute, m_key.where,
      fmt::format("`{}` is not a flag: it is the stack's name for the value that {} sets", name(), spec->spelling),
      !is_off     ? fmt::format("rename the key to `{}`", key)
      : wants_off ? fmt::format("write `{}: true`", key)
                  : "remove the key: it is on by default");
    if (!is_off) {
      write_flag({spec->spelling, spec->kind, &*spec});
    } else if (wants_off) {
      add_flag_word(spec->spelling);
    }
    return true;
  }

  /// The parser reports it, with the nearest spelling.
  void write_unknown() {
    check_encoding(m_key.text, m_key.where, m_reading.launch());
    add_flag_word(spelling_for_key(m_key.text));
    for (const Node* item : m_value.as_list()) {
      if (item->is_scalar() && !item->text.starts_with('-') && !is_plain_word(*item, "true")) {
        m_argv.push_back({.text = item->text, .where = item->where});
      }
    }
  }

  const Node& m_key;
  const Node& m_value;
  Variables& m_variables;
  Reading& m_reading;
  std::vector<Word>& m_argv;
};

}  // namespace

void write_key(const Node& key, const Node& value, Variables& variables, Reading& reading) {
  KeyWriter(key, value, variables, reading).run();
}

bool takes_json(const KeyedFlag& flag) {
  return flag.kind == Kind::Json || flag.spelling.ends_with("-encoded-json");
}

}  // namespace trainplan::document
