#include "workspace/project.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/findings.hpp"
#include "input/document/job_settings.hpp"
#include "input/document/reading.hpp"

namespace trainplan {
namespace {

using document::Node;

constexpr std::string_view k_project_keys[] = {
  "stack",   "source", "model_config",  "with_features", "ignore",   "ignore_by_path", "extra_flags",
  "exclude", "device", "device_memory", "cluster",       "profiles", "schema_version"};
constexpr std::string_view k_size_keys[] = {"nodes", "devices_per_node", "world_size"};
constexpr std::string_view k_extra_flag_keys[] = {"type", "nargs"};
constexpr std::string_view k_type_names[] = {"switch", "int", "float", "str"};
constexpr Kind k_single_kinds[] = {Kind::On, Kind::Int, Kind::Real, Kind::Text};
constexpr Kind k_list_kinds[] = {Kind::On, Kind::Ints, Kind::Reals, Kind::Texts};
constexpr std::size_t k_most_extra_flags = 2000;
constexpr std::size_t k_most_profiles = 100;
constexpr std::size_t k_most_profile_letters = 64;

[[noreturn]] void reject_project(Location where, std::string_view message, std::string_view help = {}) {
  throw Error(fmt::format("{}:{}:{}: {}{}{}", where.file->path, where.line(), where.column(), message,
                          help.empty() ? "" : "; ", help));
}

std::vector<std::string> names_in(const Node::Entry& entry) {
  auto names = document::read_names(*entry.value);
  if (!names) {
    reject_project(entry.key->where, fmt::format("`{}` takes a list of names", abridged(entry.key->text)));
  }
  return std::move(*names);
}

const std::vector<Node::Entry>& entries_in(const Node::Entry& entry, std::string_view example) {
  if (!entry.value->is_map() && !entry.value->is_null()) {
    reject_project(entry.key->where,
                   fmt::format("`{}` takes keys with values, such as `{}`", entry.key->text, example));
  }
  return entry.value->entries;
}

Kind kind_declared_by(const Node::Entry& entry) {
  for (const auto& [key, value] : entry.value->entries) {
    if (std::ranges::count(k_extra_flag_keys, key->text) == 0) {
      reject_project(key->where, fmt::format("a flag has no key `{}`", abridged(key->text)),
                     document::help_among(key->text, k_extra_flag_keys));
    }
  }
  const Node& type = entry.value->is_map() ? entry.value->at("type") : *entry.value;
  const auto* named = std::ranges::find(k_type_names, to_lower(type.text));
  if (named == std::end(k_type_names)) {
    reject_project(type.is_scalar() ? type.where : entry.key->where,
                   type.is_scalar() ? fmt::format("`{}` is not a type", abridged(type.text)) : "the flag needs a type",
                   document::help_among(type.text, k_type_names));
  }
  const auto index = static_cast<std::size_t>(named - std::begin(k_type_names));
  const Node& arity = entry.value->at("nargs");
  const bool is_switch = k_single_kinds[index] == Kind::On;
  if (arity.is_null() || arity.text == (is_switch ? "0" : "1")) {
    return k_single_kinds[index];
  }
  if (arity.text == "+" && !is_switch) {
    return k_list_kinds[index];
  }
  if (arity.text == "*" && k_single_kinds[index] == Kind::Text) {
    return Kind::TextsOrNone;
  }
  reject_project(arity.where, is_switch ? "a switch takes no `nargs`" : R"(`nargs` is 1, "+" or, for str, "*")");
}

ExtraFlag read_extra_flag(const Node::Entry& entry) {
  const std::string& name = entry.key->text;
  // With its dashes a flag is taken as typed, because some forks' flags have underscores.
  std::string spelling = name.starts_with("--") ? name : spelling_for_key(name);
  constexpr std::string_view k_allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  if (spelling.size() == 2 || name.find_first_not_of(k_allowed) != std::string::npos) {
    reject_project(entry.key->where, fmt::format("`{}` is not a flag's name", abridged(name)));
  }
  return {std::move(spelling), kind_declared_by(entry)};
}

std::string path_from_project(const Project& project, const std::string& path) {
  return absolute_path(path.starts_with('/') ? path : folder_of(project.path) + "/" + path);
}

void read_models(const Node::Entry& entry, Project& project) {
  const auto add = [&](const Node& key, const Node& path, const std::string& pattern) {
    if (!path.is_scalar() || path.text.empty()) {
      reject_project(key.where, "`model_config` takes a config.json or its folder, or patterns with one for each");
    }
    project.models.push_back({pattern, path_from_project(project, path.text)});
  };
  if (!entry.value->is_map()) {
    add(*entry.key, *entry.value, "");
  }
  for (const auto& [pattern, path] : entry.value->entries) {
    add(*pattern, *path, pattern->text);
  }
}

/// Runs `read`, and gives its error the entry's place.
void at_entry(const Node::Entry& entry, const auto& read) {
  try {
    read();
  } catch (const Error& error) {
    reject_project(entry.key->where, error.what());
  }
}

void read_device(const Node::Entry& entry, bool is_memory, DeviceChoice& choice) {
  if (is_memory) {
    at_entry(entry, [&] { choice.memory_bytes = parse_device_memory(entry.value->text); });
  } else if (choice.name = entry.value->text; choice.name.empty()) {
    reject_project(entry.key->where, fmt::format("`{}` takes the name of a chip", entry.key->text));
  }
}

Profile read_profile(const Node::Entry& entry) {
  Profile profile{.name = entry.key->text};
  if (profile.name.empty() || profile.name.size() > k_most_profile_letters) {
    reject_project(entry.key->where, fmt::format("a profile's name has 1 to {} bytes", k_most_profile_letters));
  }
  for (const Node::Entry& figure : entries_in(entry, "like: H100")) {
    const std::string name = document::setting_name(*figure.key);
    if (name == "like" || name == "memory") {
      read_device(figure, name == "memory", profile.like);
    } else {
      at_entry(figure, [&] { profile.assumed.push_back(assumed(name, figure.value->text)); });
    }
  }
  if (profile.like.name.empty()) {
    reject_project(entry.key->where, "a profile needs `like`, with the known chip whose other figures it takes");
  }
  at_entry(entry, [&] { chosen_device(profile.like); });
  return profile;
}

Cluster read_sizes(const Node::Entry& entry) {
  Cluster cluster;
  for (const auto& [key, value] : entries_in(entry, "nodes: 2")) {
    const std::string name = document::setting_name(*key);
    if (std::ranges::count(k_size_keys, name) == 0) {
      reject_project(key->where, fmt::format("a project's cluster has no key `{}`", abridged(key->text)),
                     document::help_among(name, k_size_keys));
    }
    const auto size = parse_python_int(value->text);
    if (!size || *size < 1 || *size > limits::k_world_size) {
      reject_project(key->where, fmt::format("`{}` takes a number from 1 to {}", name, limits::k_world_size));
    }
    (name == "nodes" ? cluster.nodes : name == "world_size" ? cluster.world_size : cluster.devices_per_node) = size;
  }
  const std::int64_t product = cluster.nodes.value_or(1) * cluster.devices_per_node.value_or(1);
  const bool has_both = cluster.nodes && cluster.devices_per_node;
  if (product > limits::k_world_size) {
    reject_project(entry.key->where,
                   fmt::format("{} devices are more than the limit of {}", product, limits::k_world_size));
  }
  if (cluster.world_size && (has_both ? *cluster.world_size != product : *cluster.world_size % product != 0)) {
    reject_project(entry.key->where, "`world_size` does not agree with `nodes` and `devices_per_node`");
  }
  return cluster;
}

void read_project_key(const Node::Entry& entry, Project& project) {
  const auto& [key, value] = entry;
  const std::string name = document::setting_name(*key);
  if (name == "stack") {
    project.stack = document::read_stack_name(entry);
  } else if (name == "source") {
    for (const Node* folder : value->as_list()) {
      if (!folder->is_scalar() || folder->text.empty()) {
        reject_project(key->where, "`source` takes a folder, or a list of folders");
      }
      project.sources.push_back(path_from_project(project, folder->text));
    }
  } else if (name == "model_config") {
    read_models(entry, project);
  } else if (name == "exclude") {
    project.excluded = names_in(entry);
  } else if (name == "device" || name == "device_memory") {
    read_device(entry, name == "device_memory", project.device ? *project.device : project.device.emplace());
  } else if (name == "profiles") {
    if (entries_in(entry, "ours: {like: H100}").size() > k_most_profiles) {
      reject_project(key->where, fmt::format("there are more than the limit of {} profiles", k_most_profiles));
    }
    std::ranges::transform(value->entries, std::back_inserter(project.profiles), read_profile);
  } else if (name == "cluster") {
    project.cluster = read_sizes(entry);
  } else if (name == "with_features") {
    project.added_features = names_in(entry);
  } else if (name == "ignore") {
    project.ignored = names_in(entry);
  } else if (name == "ignore_by_path") {
    for (const Node::Entry& rule : entries_in(entry, "legacy/**: [unknown-flag]")) {
      if (const auto pasted = document::pasted_in_value(*key, *rule.key)) {
        reject_project(rule.key->where, pasted->message, pasted->help);
      }
      project.ignored_by_path.push_back({rule.key->text, names_in(rule)});
    }
  } else if (name == "extra_flags") {
    if (entries_in(entry, "--my-size: int").size() > k_most_extra_flags) {
      reject_project(key->where, fmt::format("there are more than the limit of {} extra flags", k_most_extra_flags));
    }
    std::ranges::transform(value->entries, std::back_inserter(project.extra_flags), read_extra_flag);
  } else if (name == "schema_version") {
    if (value->text != "1") {
      reject_project(key->where, "this version of trainplan reads `schema_version: 1` only");
    }
  } else if (name != "$schema") {
    reject_project(key->where, fmt::format("a project file has no key `{}`", abridged(key->text)),
                   document::help_among(name, k_project_keys));
  }
}

/// Whether the pattern matches the path or a folder on it. `**` stands for any number of folders.
bool glob_covers(std::string_view pattern, std::span<const std::string_view> parts) {
  // Whether the pattern so far can match the first N parts.
  std::vector<bool> reached(parts.size() + 1);
  reached[0] = true;
  for (const std::string_view piece : split(pattern, '/')) {
    if (piece == "**") {
      std::fill(std::find(reached.begin(), reached.end(), true), reached.end(), true);
    } else if (!piece.empty() && piece != ".") {
      for (std::size_t i = parts.size(); i > 0; --i) {
        reached[i] = reached[i - 1] && ::fnmatch(std::string(piece).c_str(), std::string(parts[i - 1]).c_str(), 0) == 0;
      }
      reached[0] = false;
    }
  }
  return std::find(reached.begin(), reached.end(), true) != reached.end();
}

bool covers_from(const std::string& folder, std::string_view pattern, const std::string& path) {
  const std::string relative =
    std::filesystem::path(absolute_path(path)).lexically_relative(absolute_path(folder)).string();
  const auto parts = split(relative, '/');
  return parts.front() != ".." && glob_covers(pattern, parts);
}

bool covers_input(const Project& project, std::string_view pattern, const std::string& input_path) {
  return covers_from(folder_of(project.path), pattern, input_path);
}

}  // namespace

std::vector<std::string> Project::ignored_for(const std::string& input_path) const {
  std::vector<std::string> names = ignored;
  for (const PathIgnore& rule : ignored_by_path) {
    if (covers_input(*this, rule.pattern, input_path)) {
      names.insert(names.end(), rule.names.begin(), rule.names.end());
    }
  }
  return names;
}

std::optional<std::string> Project::model_config_for(const std::string& input_path) const {
  const bool has_place = !input_path.empty() && input_path != "-";
  const auto found = std::find_if(models.rbegin(), models.rend(), [&](const PathModel& model) {
    return model.pattern.empty() || (has_place && covers_input(*this, model.pattern, input_path));
  });
  return found == models.rend() ? std::nullopt : std::optional(found->model_config);
}

bool matches_any(std::span<const std::string> patterns, const std::string& folder, const std::string& path) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    if (pattern.starts_with('/')) {
      return covers_from("/", pattern, path);
    }
    if (pattern.find('/') < pattern.size() - 1) {
      return covers_from(folder, pattern, path);
    }
    const bool is_inside = covers_from(folder, "**", path);
    return !pattern.empty() && covers_from(is_inside ? folder : "/", "**/" + pattern, path);
  });
}

std::optional<std::string> find_project_file(const Files& files, const std::string& folder) {
  for (std::string at = absolute_path(folder);; at = folder_of(at)) {
    if (std::string candidate = (at == "/" ? "" : at) + "/.trainplan.yaml";
        files.status(candidate).kind != FileStatus::Kind::missing) {
      return candidate;
    }
    if (at == "/") {
      return std::nullopt;
    }
  }
}

Project read_project(const Files& files, const std::string& path) {
  DecodedText decoded = decode_text(files.read(path), path);
  if (decoded.encoding == Encoding::binary) {
    throw Error(fmt::format("cannot read {}: it is a binary file", path));
  }
  const ReadOptions options;
  Sources sources;
  document::Reading reading(options, sources);
  Project project{.path = path};
  try {
    const Node& root = reading.parse(path, std::move(decoded));
    for (const Node::Entry& entry : root.entries) {
      read_project_key(entry, project);
    }
    // The profiles and the memory may stand after the device.
    for (const Node::Entry& entry : root.entries) {
      if (project.device && document::setting_name(*entry.key) == "device") {
        at_entry(entry, [&] { chosen_device(*project.device, project.profiles); });
      }
    }
  } catch (const document::Refusal& refusal) {
    reject_project(refusal.finding.primary.where, refusal.finding.message, refusal.finding.help);
  }
  if (const auto& duplicates = reading.launch().diagnostics; !duplicates.empty()) {
    reject_project(duplicates.front().primary.where, duplicates.front().message);
  }
  return project;
}

}  // namespace trainplan
