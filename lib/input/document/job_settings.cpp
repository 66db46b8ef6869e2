#include "input/document/job_settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/ascii.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/findings.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

constexpr std::int64_t k_highest_port = 65535;

/// Works out the third size from the other two. Where they disagree across files, the later file wins. `world` and
/// `factor` are the last entries that gave the world size and one of its two factors.
void settle_sizes(Cluster& cluster, const Node::Entry* world, const Node::Entry* factor, Reading& reading) {
  if (cluster.world_size && factor != nullptr) {
    const std::int64_t product = cluster.nodes.value_or(1) * cluster.devices_per_node.value_or(1);
    const bool has_both = cluster.nodes && cluster.devices_per_node;
    if (has_both ? product != *cluster.world_size : *cluster.world_size % product != 0) {
      if (world->key->where.file == factor->key->where.file) {
        reading.report(text_rules::k_invalid_setting, world->value->where,
                       fmt::format("a world size of {} is not {} {}", *cluster.world_size,
                                   has_both ? "nodes times devices_per_node, which is" : "a multiple of", product),
                       "remove `world_size`, or make the sizes agree");
        cluster.world_size = cluster.nodes = cluster.devices_per_node = std::nullopt;
      } else if (world < factor) {
        cluster.world_size.reset();
      } else {
        cluster.nodes.reset();
        if (*cluster.world_size % cluster.devices_per_node.value_or(1) != 0) {
          cluster.devices_per_node.reset();
        }
      }
    }
  }
  if (cluster.nodes && cluster.devices_per_node) {
    cluster.world_size = *cluster.nodes * *cluster.devices_per_node;
  } else if (cluster.world_size && cluster.nodes) {
    cluster.devices_per_node = *cluster.world_size / *cluster.nodes;
  } else if (cluster.world_size && cluster.devices_per_node) {
    cluster.nodes = *cluster.world_size / *cluster.devices_per_node;
  }
  if (cluster.world_size > limits::k_world_size) {
    reading.report(text_rules::k_invalid_setting, cluster.where,
                   fmt::format("{} devices are more than the limit of {}", *cluster.world_size, limits::k_world_size));
    cluster.world_size = cluster.nodes = cluster.devices_per_node = std::nullopt;
  }
}

}  // namespace

std::string setting_name(const Node& key) {
  return key.text.starts_with('-') ? key.text : key_for_spelling(spelling_for_key(key.text));
}

std::string help_among(std::string_view name, std::span<const std::string_view> names) {
  if (std::string help = retyping_help(name); !help.empty()) {
    return help;
  }
  if (const std::string_view meant = nearest(name, names); !meant.empty()) {
    return fmt::format("did you mean `{}`?", meant);
  }
  return "use " + join_prose(std::vector<std::string>(names.begin(), names.end()), "or");
}

bool expect_map(const Node::Entry& entry, Reading& reading) {
  if (!entry.value->is_map() && !entry.value->is_null()) {
    reading.report(text_rules::k_invalid_setting, entry.key->where,
                   fmt::format("`{}` takes keys with values", abridged(entry.key->text)),
                   "write one indented `name: value` on each line below it");
  }
  return entry.value->is_map();
}

Word read_text(const Node::Entry& entry, Variables& variables, Reading& reading) {
  check_encoding(entry.value->text, entry.value->where, reading.launch());
  if (auto finding = pasted_in_value(*entry.key, *entry.value)) {
    report(reading.launch().diagnostics, std::move(*finding));
  }
  const std::string& text = entry.value->text;
  // A `$` inside a password is part of it.
  const bool is_one_reference = contains(text, "${") || (text.starts_with('$') && is_variable_name(text.substr(1)));
  if (is_secret_name(entry.key->text) && !is_one_reference && !text.starts_with("$(") && !contains(text, "/")) {
    return {.text = text, .where = entry.value->where};
  }
  Word word = variables.expand(text, entry.value->where);
  check_commands(text, word, reading.launch());
  return word;
}

std::string read_stack_name(const Node::Entry& entry) {
  std::string name = replace_all(to_lower(trim(entry.value->text)), "_", "-");
  try {
    stack_named(name);
  } catch (const Error& error) {
    throw Refusal{finding_at(text_rules::k_invalid_setting, name.empty() ? entry.key->where : entry.value->where,
                             error.what(), retyping_help(name))};
  }
  return name;
}

std::optional<std::vector<std::string>> read_names(const Node& value) {
  std::vector<std::string> names;
  for (const Node* item : value.as_list()) {
    if (!item->is_scalar()) {
      return std::nullopt;
    }
    const auto pasted = find_pasted_character(item->text);
    const std::string spaced = replace_all(pasted ? pasted->retyped : item->text, ",", " ");
    for (const std::string_view name : split_words(spaced)) {
      names.emplace_back(name);
    }
  }
  return names;
}

std::optional<std::int64_t> read_count(const Node::Entry& entry, std::int64_t least, std::int64_t most,
                                       Variables& variables, Reading& reading) {
  const Word word = variables.expand(entry.value->text, entry.value->where);
  if (!word.is_known() || (entry.value->is_null() && entry.value->where.length > 0)) {
    return std::nullopt;
  }
  const auto number = parse_python_int(word.text);
  if (number && *number >= least && *number <= most) {
    return number;
  }
  reading.report(text_rules::k_invalid_setting, entry.value->is_null() ? entry.key->where : entry.value->where,
                 fmt::format("`{}` takes an integer from {} to {}", entry.key->text, least, most),
                 retyping_help(word.text));
  return std::nullopt;
}

void read_env(std::span<const Node* const> maps, Variables& variables, Reading& reading) {
  std::unordered_map<std::string_view, const Node::Entry*> last;
  for (const Node* map : maps) {
    for (const Node::Entry& entry : map->entries) {
      last[entry.key->text] = &entry;
    }
  }
  // Plain values first, so that one may refer to another below it.
  for (const auto& [name, entry] : last) {
    if (entry->value->is_scalar() && entry->value->text.find_first_of("$~") == std::string::npos) {
      variables.define_exported(entry->key->text, {.text = entry->value->text});
    }
  }
  for (const Node* map : maps) {
    for (const Node::Entry& entry : map->entries) {
      const auto& [key, value] = entry;
      if (last[key->text] != &entry) {
        continue;
      }
      if (!is_variable_name(key->text)) {
        reading.report(text_rules::k_invalid_setting, key->where,
                       "a variable's name holds only letters, digits and `_`", retyping_help(key->text));
      } else if (value->is_scalar()) {
        reading.launch().env.push_back({key->text, read_text(entry, variables, reading)});
        variables.define_exported(key->text, reading.launch().env.back().value);
      } else if (!value->is_null()) {
        reading.report(text_rules::k_invalid_setting, key->where,
                       fmt::format("the variable {} takes text, not a list or a group", abridged(key->text)),
                       "quote the value");
      } else if (value->where.length == 0) {
        reading.report(text_rules::k_empty_value, key->where,
                       fmt::format("`{}` has no value, so it is not set", abridged(key->text)),
                       "write \"\" for an empty one");
      }
    }
  }
}

void read_cluster(std::span<const Node::Entry> entries, Variables& variables, Reading& reading) {
  Cluster& cluster = reading.launch().cluster;
  const Node::Entry* world = nullptr;
  const Node::Entry* factor = nullptr;
  for (const Node::Entry& entry : entries) {
    const std::string name = setting_name(*entry.key);
    if (name == "world_size") {
      cluster.world_size = read_count(entry, 1, limits::k_world_size, variables, reading);
      cluster.where = entry.value->where;
      world = &entry;
    } else if (name == "nodes" || name == "devices_per_node") {
      (name == "nodes" ? cluster.nodes : cluster.devices_per_node) = read_count(entry, 1, limits::k_world_size,
                                                                                variables, reading);
      cluster.where = name == "nodes" || !cluster.where ? entry.value->where : cluster.where;
      factor = &entry;
    } else if (name == "master_port") {
      cluster.master_port = read_count(entry, 1, k_highest_port, variables, reading);
    } else if (name == "node_rank") {
      cluster.node_rank = read_count(entry, 0, limits::k_world_size - 1, variables, reading);
    } else if (name != "master_addr") {
      reading.report(text_rules::k_invalid_setting, entry.key->where,
                     fmt::format("`cluster` has no key `{}`", abridged(entry.key->text)),
                     help_among(name, k_cluster_keys));
    } else if (entry.value->is_scalar() || entry.value->is_null()) {
      const Word address = read_text(entry, variables, reading);
      cluster.master_addr = entry.value->is_scalar() && address.is_known() ? std::optional(address.text) : std::nullopt;
    } else {
      reading.report(text_rules::k_invalid_setting, entry.key->where, "`master_addr` takes one host name or address");
    }
  }
  settle_sizes(cluster, world, factor, reading);
}

}  // namespace trainplan::document
