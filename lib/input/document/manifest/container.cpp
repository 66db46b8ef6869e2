#include "input/document/manifest/container.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <iterator>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/manifest/scalar_text.hpp"
#include "input/shell/command.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

using shell::Text;
using shell::Unknown;
using NamedTexts = std::vector<std::pair<std::string, Text>>;

std::string_view variable_name_at(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_name_character)};
}

/// The texts of a ConfigMap's keys, by the paths at which a mount shows them.
void add_mounted_files(const Node& mount, const Node& volume, const Node& data, NamedTexts& files) {
  const std::vector<const Node*>& chosen = volume.at("items").items;
  const std::string& part = mount.at("subPath").text;
  for (const auto& [key, value] : data.entries) {
    const auto item = std::ranges::find(chosen, key->text, [](const Node* each) { return each->at("key").text; });
    const std::string& name = item != chosen.end() ? (*item)->at("path").text : key->text;
    if ((chosen.empty() || item != chosen.end()) && (part.empty() || part == name) &&
        !has_template_field(value->text)) {
      files.emplace_back(tidy_path(mount.at("mountPath").text + (part.empty() ? "/" + name : "")),
                         traced_text_of(*value));
    }
  }
}

/// Works out a container's variables and words as the kubelet does.
class ContainerReader {
public:
  ContainerReader(const Container& container, const ReadOptions& options)
      : m_container(container),
        m_node(*container.node),
        m_start(m_node.entries.front().key->where),
        m_options(options) {
    for (const auto& [name, value] : options.env) {
      m_env[name] = Text(value, {});
      m_given.insert(name);
    }
    const std::vector<const Node*>& imports = m_node.at("envFrom").items;
    m_imports_settings = std::ranges::any_of(imports, [](const Node* each) { return each->at("secretRef").is_null(); });
    m_has_unknown_variables = !imports.empty() || container.controller->has_unknown_variables;
  }

  shell::Outcome read(const ConfigMaps& config_maps, Sources& sources) {
    read_own_variables();
    read_injected_variables();
    std::vector<Text> words;
    for (const Node* word : command_of(m_node)) {
      words.push_back(expanded(*word, /*is_variable=*/false));
    }
    const NamedTexts files = mounted_files(config_maps);
    doubt_what_may_be_imported(words, files);
    NamedTexts env;
    std::ranges::copy_if(m_env, std::back_inserter(env),
                         [&](const auto& each) { return !m_given.contains(each.first); });
    const Node& imports = m_node.at("envFrom");
    shell::Outcome outcome = shell::read_command(
      *m_node.where.file,
      {.words = words,
       .env = env,
       .unread_variables = imports.items.empty() ? Location() : imports.items.front()->where,
       .files = files,
       .folder = traced_text_of(m_node.at("workingDir")),
       .elsewhere = "in a container"},
      m_options, sources);
    for (Launch& launch : outcome.launches) {
      std::erase_if(launch.env, [&](const Variable& variable) {
        return m_from_cluster.contains(variable.name) && variable.value.text == "$" + variable.name;
      });
    }
    outcome.work_bytes += m_bytes;
    return outcome;
  }

private:
  Text unknown(std::string_view name, Unknown::Kind kind, Location where) {
    return {m_unknowns.emplace_back(Unknown{.kind = kind,
                                            .shown = fmt::format("${}", name),
                                            .needs = fmt::format("--env {}=VALUE", name),
                                            .name = std::string(name)}),
            where};
  }

  /// What the user gives with --env has the last word.
  void define(const std::string& name, Text value) {
    if (!m_given.contains(name)) {
      m_env[name] = std::move(value);
    }
  }

  void define_from_cluster(const std::string& name, Unknown::Kind kind) {
    define(name, unknown(name, kind, m_start));
    m_from_cluster.insert(name);
  }

  void read_own_variables() {
    for (const Node* variable : m_node.at("env").items) {
      const std::string& name = variable->at("name").text;
      const Node& value = variable->at("value");
      const Node& source = variable->at("valueFrom");
      if (source.is_null() && !has_template_field(value.text)) {
        define(name, expanded(value, /*is_variable=*/true));
      } else {
        const bool is_one_word = !source.at("fieldRef").is_null() || !source.at("resourceFieldRef").is_null();
        define(name,
               unknown(name, is_one_word ? Unknown::Kind::word : Unknown::Kind::block, variable->at("name").where));
      }
    }
  }

  void read_injected_variables() {
    const Operator& controller = *m_container.controller;
    if (!controller.container.empty() && controller.container != m_node.at("name").text) {
      return;
    }
    for (const auto& [name, value, where] : controller.variables) {
      value ? define(name, Text(*value, where ? where : m_start)) : define_from_cluster(name, Unknown::Kind::word);
    }
  }

  NamedTexts mounted_files(const ConfigMaps& config_maps) {
    NamedTexts files;
    if (m_container.volumes == nullptr) {
      return files;
    }
    const std::vector<const Node*>& volumes = m_container.volumes->items;
    for (const Node* mount : m_node.at("volumeMounts").items) {
      const auto volume = std::ranges::find(volumes, mount->at("name").text,
                                            [](const Node* each) { return each->at("name").text; });
      const auto data = volume == volumes.end() ? config_maps.end()
                                                : config_maps.find((*volume)->at("configMap").at("name").text);
      spend(volumes.size(), mount->where);
      if (data != config_maps.end()) {
        const Node& source = (*volume)->at("configMap");
        spend(data->second->where.length + data->second->entries.size() * source.at("items").items.size(),
              mount->where);
        add_mounted_files(*mount, source, *data->second, files);
      }
    }
    return files;
  }

  /// A default of torchrun's or of the script's own is likely to be replaced by variables that cannot be read.
  void doubt_what_may_be_imported(std::span<const Text> words, const NamedTexts& files) {
    const auto doubt = [&](std::string_view name, Unknown::Kind kind) {
      if (!m_env.contains(name)) {
        define_from_cluster(std::string(name), kind);
      }
    };
    if (m_imports_settings || m_container.controller->may_size_launcher) {
      doubt("PET_NNODES", Unknown::Kind::word);
      doubt("PET_NPROC_PER_NODE", Unknown::Kind::word);
    }
    const auto doubt_defaults = [&](const Text& text) {
      const std::string_view code = m_imports_settings ? text.bytes() : "";
      for (std::size_t at = code.find("${"); at != std::string_view::npos; at = code.find("${", at + 2)) {
        const std::string_view name = variable_name_at(code.substr(at + 2));
        if (is_variable_name(name) && is_one_of(code.substr(at + 2 + name.size(), 2), ":- :=")) {
          doubt(name, Unknown::Kind::block);
        }
      }
    };
    std::ranges::for_each(words, doubt_defaults);
    std::ranges::for_each(files, doubt_defaults, &NamedTexts::value_type::second);
  }

  void spend(std::size_t bytes, Location where) {
    m_bytes += bytes;
    if (m_bytes > limits::k_string_bytes) {
      throw Refusal{finding_at(text_rules::k_config_too_large, where,
                               fmt::format("with its variables and files, the container passes the limit of {}",
                                           format_bytes(limits::k_string_bytes)))};
    }
  }

  /// Nothing for a `$(NAME)` that Kubernetes leaves as it is.
  std::optional<Text> value_of_reference(std::string_view name, Location use) {
    if (const auto found = m_env.find(name); found != m_env.end()) {
      Text value = found->second;
      value.mark_use(use, found->first, shell::holds_flag(value.bytes()));
      return value;
    }
    // A name in lower case is a command for the shell, as in $(hostname).
    const bool may_be_set = is_variable_name(name) && std::ranges::none_of(name, is_lower) &&
                            (m_has_unknown_variables || contains(name, "_SERVICE_"));
    return may_be_set ? std::optional(unknown(name, Unknown::Kind::block, use)) : std::nullopt;
  }

  /// Kubernetes does not expand `$NAME`. If the container has no such variable either, it is left for envsubst.
  bool is_left_for_envsubst(std::string_view name, std::string_view text) const {
    const auto found = m_env.find(name);
    return is_variable_name(name) && !contains(text, fmt::format("{}=", name)) &&
           (found == m_env.end() || m_given.contains(name) || found->second.is_only_unset());
  }

  Text expanded(const Node& scalar, bool is_variable) {
    const Text text = traced_text_of(scalar);
    const std::string_view bytes = text.bytes();
    const bool may_be_code = !is_variable && std::ranges::any_of(bytes, is_white_space);
    const std::size_t last_bracket = bytes.rfind(')');
    Text result;
    std::size_t done = 0;
    const auto substitute = [&](std::size_t begin, std::size_t end, const Text& value) {
      spend(value.weight(), scalar.where);
      result.append(text, done, begin);
      result.append(value);
      done = end;
    };
    for (std::size_t at = bytes.find('$'), next = 0; at != std::string_view::npos; at = bytes.find('$', next)) {
      const std::string_view rest = bytes.substr(at + 1);
      next = at + 1;
      if (rest.starts_with('$')) {
        next = at + 2;
        substitute(at, next, text.slice(at, at + 1));
      } else if (rest.starts_with('(') && last_bracket != std::string_view::npos && last_bracket > at) {
        // The first closing bracket ends the name, so nothing is expanded inside `$(( $(N) * 2 ))`.
        const std::string_view name = rest.substr(1, rest.find(')') - 1);
        next = at + name.size() + 3;
        if (const auto value = value_of_reference(name, text.place(at, next))) {
          substitute(at, next, *value);
        }
      } else if (!may_be_code) {
        const bool is_braced = rest.starts_with('{');
        const std::string_view name = variable_name_at(rest.substr(is_braced ? 1 : 0));
        spend(bytes.size() / 64, scalar.where);
        if ((!is_braced || rest.substr(name.size() + 1).starts_with('}')) && is_left_for_envsubst(name, bytes)) {
          next += name.size() + (is_braced ? 2 : 0);
          const Location use = text.place(at, next);
          substitute(at, next,
                     m_given.contains(name) ? Text(m_env.find(name)->second.value(), use)
                                            : unknown(name, Unknown::Kind::unset, use));
        }
      }
    }
    result.append(text, done, text.size());
    return result;
  }

  const Container& m_container;
  const Node& m_node;
  /// The place of values that the manifest does not spell out.
  Location m_start;
  const ReadOptions& m_options;
  std::map<std::string, Text, std::less<>> m_env;
  /// The names that --env sets.
  std::set<std::string, std::less<>> m_given;
  /// Unknown variables that the manifest does not list, and that are therefore no part of a plan.
  std::set<std::string> m_from_cluster;
  std::deque<Unknown> m_unknowns;
  /// `envFrom` names more than Secrets.
  bool m_imports_settings = false;
  bool m_has_unknown_variables = false;
  std::size_t m_bytes = 0;
};

}  // namespace

std::vector<const Node*> command_of(const Node& container) {
  std::vector<const Node*> words = container.at("command").as_list();
  std::ranges::copy(container.at("args").as_list(), std::back_inserter(words));
  return words;
}

bool has_template_field(std::string_view text) {
  const auto has_pair = [&](std::string_view opener, std::string_view closer) {
    return text.find(closer, text.find(opener)) != std::string_view::npos;
  };
  return has_pair("{{", "}}") || has_pair("{%", "%}");
}

shell::Outcome read_container(const Container& container, const ConfigMaps& config_maps, const ReadOptions& options,
                              Sources& sources) {
  return ContainerReader(container, options).read(config_maps, sources);
}

}  // namespace trainplan::document
