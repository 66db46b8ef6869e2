#include <fmt/core.h>

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/dialects.hpp"
#include "input/document/findings.hpp"
#include "input/document/job_settings.hpp"
#include "input/document/merged_keys.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

class OwnConfigReader {
public:
  explicit OwnConfigReader(Reading& reading)
      : m_reading(reading),
        m_launch(reading.launch()),
        m_flags(reading),
        m_variables(reading.options(), Variables::Syntax::config) {}

  Outcome run(const Node& root) {
    m_launch.spelling = Launch::Spelling::keys;
    read_file(root, m_launch.where.file->path);
    read_env(m_env, m_variables, m_reading);
    read_cluster(m_cluster, m_variables, m_reading);
    if (m_entry != nullptr) {
      m_launch.entry = read_text(*m_entry, m_variables, m_reading);
    }
    m_flags.write_words(m_variables);
    const bool has_flag = std::ranges::any_of(m_launch.argv, [&](const Word& word) {
      return flag_for_key(word.text.substr(0, word.text.find('=')), m_reading.options().extra_flags).has_value();
    });
    if (!has_flag && m_launch.stack.empty() && m_launch.diagnostics.empty()) {
      return {.declined = "it sets no training flag"};
    }
    return {{std::move(m_launch)}};
  }

private:
  void invalid(const Node& node, std::string message, std::string help = {}) {
    m_reading.report(text_rules::k_invalid_setting, node.where, std::move(message), std::move(help));
  }

  void read_file(const Node& root, const std::string& path) {
    m_chain.emplace_back(m_reading.options().files->status(path).identity, path);
    bool has_args = false;
    for (const Node::Entry& entry : root.entries) {
      const std::string name = setting_name(*entry.key);
      has_args = has_args || name == "args";
      if (name == "schema_version" && entry.value->text != "1") {
        throw Refusal{finding_at(text_rules::k_invalid_setting, entry.key->where,
                                 "this version of trainplan reads `schema_version: 1` only", "update trainplan")};
      }
      if (name == "extends") {
        read_bases(entry);
      }
    }
    for (const Node::Entry& entry : root.entries) {
      read_top_key(entry, has_args);
    }
    m_chain.pop_back();
  }

  void read_bases(const Node::Entry& entry) {
    for (const Node* base : entry.value->as_list()) {
      const Word name = m_variables.expand(base->text, base->where);
      const auto refuse = [&](const RuleInfo& rule, std::string message, std::string help = {}) {
        throw Refusal{finding_at(rule, base->where, std::move(message), std::move(help))};
      };
      if (!base->is_scalar() || name.text.empty() || name.text.find('\0') != std::string::npos) {
        refuse(text_rules::k_base_unreadable, "`extends` takes a file's path, or a list of paths");
      }
      if (!name.is_known()) {
        refuse(text_rules::k_base_unreadable, "the path of this file is not known", "give " + name.needs);
      }
      const std::string path = path_beside(base->where.file->path, name.text);
      if (const FileStatus file = m_reading.options().files->status(path);
          file.exists() && std::ranges::count(m_chain, file.identity, &Link::first) > 0) {
        std::string circle;
        for (const Link& link : m_chain) {
          circle += fmt::format("{} extends ", file_name_of(link.second));
        }
        refuse(text_rules::k_base_unreadable, fmt::format("`extends` forms a cycle: {}{}", circle, file_name_of(path)));
      }
      if (m_chain.size() > limits::k_include_depth) {
        refuse(text_rules::k_config_too_large,
               fmt::format("`extends` goes deeper than the limit of {} files", limits::k_include_depth));
      }
      read_file(m_reading.load(path, base->where), path);
    }
    if (entry.value->is_null() && entry.value->where.length == 0) {
      m_reading.report(text_rules::k_empty_value, entry.key->where, "`extends` names no file");
    }
  }

  void read_top_key(const Node::Entry& entry, bool has_args) {
    const auto& [key, value] = entry;
    const std::string name = setting_name(*key);
    if (name == "args") {
      m_launch.has_lost_flags = (!expect_map(entry, m_reading) && !value->is_null()) || m_launch.has_lost_flags;
      m_flags.add_all(*value);
    } else if (name == "cluster") {
      expect_map(entry, m_reading);
      m_cluster.insert(m_cluster.end(), value->entries.begin(), value->entries.end());
    } else if (name == "env") {
      expect_map(entry, m_reading);
      m_env.push_back(value);
    } else if (name == "stack") {
      m_launch.stack = value->is_null() && value->where.length > 0 ? "" : read_stack_name(entry);
    } else if (name == "entry") {
      m_entry = value->is_scalar() && !value->text.empty() ? &entry : nullptr;
      if (m_entry == nullptr) {
        invalid(*key, "`entry` takes the path of one script, such as pretrain_gpt.py");
      }
    } else if (name == "with_features") {
      read_features(entry);
    } else if (name != "extends" && name != "schema_version" && name != "$schema") {
      read_other_key(entry, name, has_args);
    }
  }

  void read_other_key(const Node::Entry& entry, const std::string& name, bool has_args) {
    const auto& [key, value] = entry;
    const bool is_flag = !value->is_map() && flag_for_key(key->text, m_reading.options().extra_flags);
    const bool only_holds_anchors = name.starts_with("x_") || name.starts_with('.') || key->text.starts_with('_') ||
                                    (has_args && holds_anchor(*value));
    if (!is_flag && only_holds_anchors) {
      return;
    }
    if (is_flag || !has_args) {
      m_flags.add(entry);
      return;
    }
    invalid(*key, fmt::format("a config has no key `{}` at its top", abridged(key->text)),
            nearest(name, k_top_keys).empty() && value->is_map() ? "indent a group of flags under `args:`"
                                                                 : help_among(name, k_top_keys));
    m_launch.has_lost_flags = m_launch.has_lost_flags || value->is_map();
  }

  static bool holds_anchor(const Node& node) {
    return node.has_anchor || std::ranges::any_of(node.items, &Node::has_anchor) ||
           std::ranges::any_of(node.entries, [](const Node::Entry& entry) { return entry.value->has_anchor; });
  }

  void read_features(const Node::Entry& entry) {
    const auto names = read_names(*entry.value);
    if (!names || names->size() + m_launch.added_features.size() > k_most_features) {
      invalid(*entry.key, "`with_features` takes a short list of features' names");
      return;
    }
    for (const std::string& name : *names) {
      if (std::ranges::count(m_launch.added_features, name) == 0) {
        m_launch.added_features.push_back(name);
      }
    }
  }

  using Link = std::pair<FileStatus::Identity, std::string>;
  static constexpr std::size_t k_most_features = 500;

  Reading& m_reading;
  Launch& m_launch;
  MergedKeys m_flags;
  Variables m_variables;
  /// The files that are being read, each extending the next.
  std::vector<Link> m_chain;
  std::vector<const Node*> m_env;
  std::vector<Node::Entry> m_cluster;
  const Node::Entry* m_entry = nullptr;
};

}  // namespace

Outcome read_own_config(const Node& root, Reading& reading) {
  return OwnConfigReader(reading).run(root);
}

}  // namespace trainplan::document
