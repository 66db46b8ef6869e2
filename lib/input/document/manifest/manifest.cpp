#include "input/document/manifest/manifest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <iterator>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/ascii.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/manifest/container.hpp"
#include "input/shell/budget.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/launch/unstarted.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

constexpr std::string_view k_no_launch = "it is a Kubernetes manifest in which no container starts a training job";
constexpr std::string_view k_is_template = "it is a template";
constexpr std::string_view k_template_help = "check what it renders to, as in `helm template . | trainplan check -`";

/// One line for each.
std::string text_of(std::span<const Node* const> words) {
  std::string text;
  for (const Node* word : words) {
    text.append(word->text).append("\n");
  }
  return text;
}

/// What a manifest's documents hold, at any depth.
struct Contents {
  std::deque<Operator> operators;
  std::vector<Container> containers;
  ConfigMaps config_maps;
  /// The texts and lists with a launch command in them, apart from containers' commands.
  std::vector<const Node*> stray_commands;

  /// `around` has the operator and the volumes that are nearest above the node.
  void add(const Node& node, Container around) {
    if (shell::holds_launch_command(node.is_list() ? text_of(node.items) : node.text)) {
      stray_commands.push_back(&node);
      return;
    }
    if (around.controller == nullptr || (node.at("apiVersion").is_scalar() && node.at("kind").is_scalar())) {
      around.controller = &operators.emplace_back(operator_of(node));
      if (node.at("kind").text == "ConfigMap") {
        config_maps[node.at("metadata").at("name").text] = &node.at("data");
      }
    }
    around.volumes = node.at("volumes").is_list() ? &node.at("volumes") : around.volumes;
    const bool is_container = node.at("command").is_list() || node.at("args").is_list();
    if (is_container) {
      containers.push_back({&node, around.controller, around.volumes});
    }
    for (const Node* item : node.items) {
      add(*item, around);
    }
    for (const auto& [key, value] : node.entries) {
      // An annotation may hold a copy of the whole object, and a probe or a hook may name the job to look for it.
      if (!is_one_of(key->text, "metadata status lifecycle") && !key->text.ends_with("Probe") &&
          !(is_container && is_one_of(key->text, "command args"))) {
        add(*value, around);
      }
    }
  }
};

Launch unread_launch(Diagnostic finding) {
  return {.where = finding.primary.where, .is_unreadable = true, .diagnostics = {std::move(finding)}};
}

Launch unfollowed(Location where, std::string_view reason) {
  Diagnostic finding = shell::launch_not_followed({where, std::string(reason)});
  if (reason == k_is_template) {
    finding.help = k_template_help;
  }
  return unread_launch(std::move(finding));
}

/// A guess from YAML that cannot be read as a command.
bool shows_training(std::string_view text) {
  std::string words;
  for (const std::string_view line : split(text, '\n')) {
    words.append(trim(line).starts_with('#') ? "" : line).append(" ");
  }
  std::ranges::replace_if(words, [](char c) { return contains(",;[]\"'", {&c, 1}); }, ' ');
  const auto is_training_script = [](std::string_view word) {
    return word.ends_with(".sh") && shell::is_named_for_training(word);
  };
  return shell::mentions_training(words) || std::ranges::any_of(split_words(words), is_training_script);
}

/// Nothing if the command can be read as it stands. Otherwise a launch that says why not, if it shows training.
std::optional<std::vector<Launch>> unreadable_command(const Node& container) {
  const std::vector<const Node*> words = command_of(container);
  const std::string text = text_of(words);
  if (const auto field = std::ranges::find_if(words, has_template_field, &Node::text); field != words.end()) {
    return shows_training(text) ? std::vector{unfollowed((*field)->where, k_is_template)} : std::vector<Launch>();
  }
  if (container.at("command").is_null() && text.starts_with('-')) {
    return shows_training("entry.py " + text)
             ? std::vector{unfollowed(words.front()->where, "the image decides which program gets these arguments")}
             : std::vector<Launch>();
  }
  return std::nullopt;
}

bool is_number_or_truth(const Node& node) {
  const std::string_view text = node.text;
  const bool is_number = parse_python_float(text) && std::ranges::any_of(text, is_digit);
  return (is_number || truth_of(text)) && node.where.text() == text && !contains(node.where.line_text(), "!!str");
}

void find_unquoted_values(const Node& container, Launch& launch) {
  std::vector<const Node*> values = command_of(container);
  for (const Node* variable : container.at("env").items) {
    values.push_back(&variable->at("value"));
  }
  for (const Node* value : values) {
    if (is_number_or_truth(*value)) {
      report(launch.diagnostics,
             finding_at(text_rules::k_manifest_value_unquoted, value->where,
                        "Kubernetes takes only text here, and YAML reads this as a number or a truth value",
                        "put it in quotes"));
    }
  }
}

/// `is_alone` says that the manifest has no other job whose pods could join this one.
void check_pod_count(const Container& container, bool is_alone, Launch& launch) {
  const Operator& job = *container.controller;
  const Cluster& cluster = launch.cluster;
  if (!job.pods || !cluster.nodes || *cluster.nodes <= std::max<std::int64_t>(*job.pods, 1) || cluster.is_doubtful) {
    return;
  }
  Diagnostic finding = finding_at(
    text_rules::k_too_few_replicas, job.replica_counts.empty() ? launch.where : job.replica_counts.back(),
    fmt::format("the launcher waits for {} nodes, and the job has {}", *cluster.nodes, counted(*job.pods, "pod")),
    "give the job one pod for each node");
  finding.related.push_back({launch.where, "started here"});
  // A fixed rank may be one of several in a pod, or join nodes outside the job. A note is about a value in doubt.
  if (!is_alone || cluster.node_rank ||
      std::ranges::count(launch.diagnostics, Severity::note, &Diagnostic::severity) > 0) {
    finding.severity = Severity::warning;
  }
  launch.diagnostics.push_back(std::move(finding));
}

void read_containers(const Contents& contents, const ReadOptions& options, Sources& sources, Outcome& outcome) {
  const bool is_one_job = std::ranges::all_of(contents.containers, [&](const Container& container) {
    return container.controller == contents.containers.front().controller;
  });
  std::set<std::string> seen;
  for (const Container& container : contents.containers) {
    const Node& node = *container.node;
    auto unreadable = unreadable_command(node);
    shell::Outcome found = unreadable ? shell::Outcome{std::move(*unreadable)}
                                      : read_container(container, contents.config_maps, options, sources);
    // The image's entry point runs such a script, and may be a launcher.
    const bool lacks_program = node.at("command").is_null() && !node.at("args").items.empty() &&
                               node.at("args").items.front()->text.ends_with(".py");
    for (Launch& launch : found.launches) {
      launch.cluster = lacks_program ? Cluster() : launch.cluster;
      if (&launch == &found.launches.front()) {
        find_unquoted_values(node, launch);
      }
      check_pod_count(container, is_one_job, launch);
      if (seen.insert(launch.where ? identity_of(launch) : "").second) {
        outcome.launches.push_back(std::move(launch));
      }
    }
    outcome.work_bytes += found.work_bytes;
    if (outcome.work_bytes > limits::k_script_work_bytes || outcome.launches.size() > limits::k_script_launches) {
      throw Refusal{finding_at(text_rules::k_config_too_large, node.where.file->span(node.where.offset, 1),
                               "together, the containers pass the limits that hold for reading one script")};
    }
  }
}

void report_unstarted_commands(const Contents& contents, std::vector<Launch>& launches) {
  for (const Node* text : contents.stray_commands) {
    const auto starts_it = [&](const Launch& launch) {
      return launch.where.starts_in(text->where) || (launch.entry && (launch.entry->where.starts_in(text->where) ||
                                                                      launch.entry->defined.starts_in(text->where)));
    };
    if (std::ranges::none_of(launches, starts_it) && launches.size() < limits::k_script_launches) {
      launches.push_back(
        unfollowed(text->where.file->span(text->where.offset, 1),
                   has_template_field(text->text) ? k_is_template : "no container was seen to run it"));
    }
  }
}

}  // namespace

Outcome read_manifest(const std::string& path, DecodedText decoded, const ReadOptions& options, Sources& sources) {
  const bool is_for_training = shows_training(decoded.text);
  const bool is_template = has_template_field(decoded.text);
  Reading reading(options, sources);
  Outcome outcome;
  try {
    Contents contents;
    for (const Yaml::Document& document : reading.parse_documents(path, std::move(decoded)).documents) {
      contents.add(*document.root, {});
    }
    read_containers(contents, options, sources, outcome);
    report_unstarted_commands(contents, outcome.launches);
  } catch (const Refusal& refusal) {
    if (!is_for_training && outcome.launches.empty()) {
      return {.declined = "it is a Kubernetes manifest that cannot be read, and shows no sign of a training launch"};
    }
    const Location where = refusal.finding.primary.where;
    const bool is_unfilled = refusal.finding.rule == &text_rules::k_config_syntax &&
                             (is_template || contains(where.line_text(), "${"));
    outcome.launches = {is_unfilled ? unfollowed(where, k_is_template) : unread_launch(refusal.finding)};
  }
  if (outcome.launches.empty()) {
    return {.declined = std::string(k_no_launch)};
  }
  const Launch& shared = reading.launch();
  std::ranges::copy(shared.diagnostics, std::back_inserter(outcome.launches.front().diagnostics));
  for (Launch& launch : outcome.launches) {
    std::ranges::copy(shared.suppressions, std::back_inserter(launch.suppressions));
  }
  return outcome;
}

}  // namespace trainplan::document
