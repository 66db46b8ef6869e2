#include "input/document/manifest/operators.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::document {
namespace {

using Quantity = std::optional<std::int64_t>;

/// Their controllers set nothing that a launcher reads.
constexpr std::string_view k_plain_kinds =
  "Pod Job CronJob Deployment StatefulSet DaemonSet ReplicaSet ReplicationController JobSet MPIJob";

Quantity quantity_in(const Node& node) {
  const Quantity number = parse_python_int(node.text);
  return number && *number >= 0 && *number <= limits::k_world_size ? number : std::nullopt;
}

Quantity product_of(Quantity a, Quantity b) {
  return a && b ? Quantity(*a * *b) : std::nullopt;
}

void inject(Operator& result, std::string name, Quantity value, Location where) {
  result.variables.push_back({std::move(name), value ? std::optional(std::to_string(*value)) : std::nullopt, where});
}

void inject_unknown(Operator& result, std::string_view names) {
  for (const std::string_view name : split_words(names)) {
    result.variables.push_back({std::string(name)});
  }
}

std::vector<const Node*> values_of(const Node& map) {
  std::vector<const Node*> values(map.entries.size());
  std::ranges::transform(map.entries, values.begin(), &Node::Entry::value);
  return values;
}

/// `preset` is what a role without `replicas` has.
void count_pods(std::span<const Node* const> roles, Quantity preset, Operator& result) {
  result.pods = roles.empty() ? Quantity() : 0;
  for (const Node* role : roles) {
    const Node& replicas = role->at("replicas");
    const Quantity pods = replicas.is_null() ? preset : quantity_in(replicas);
    result.pods = result.pods && pods ? Quantity(*result.pods + *pods) : std::nullopt;
    if (!replicas.is_null()) {
      result.replica_counts.push_back(replicas.where);
    }
  }
}

/// The workers come last, and theirs is the count that a user would change.
Location place_of_size(const Operator& result) {
  return result.replica_counts.empty() ? Location() : result.replica_counts.back();
}

/// Kubeflow's training operator, from release 1.7 on.
Operator pytorch_job(const Node& spec) {
  Operator result;
  const Node& roles = spec.at("pytorchReplicaSpecs");
  count_pods(values_of(roles), 1, result);
  const Location size = place_of_size(result);
  const Node& per_node = spec.at("nprocPerNode");
  const auto is_master = [](const Node::Entry& role) { return equals_ignoring_case(role.key->text, "master"); };
  if (std::ranges::any_of(roles.entries, is_master)) {
    const bool is_one_for_each_pod = per_node.is_null() || is_one_of(per_node.text, "auto cpu gpu");
    inject(result, "WORLD_SIZE", product_of(result.pods, is_one_for_each_pod ? 1 : quantity_in(per_node)), size);
    inject_unknown(result, "MASTER_ADDR MASTER_PORT RANK PET_MASTER_ADDR PET_MASTER_PORT PET_NODE_RANK");
  }
  const Node& elastic = spec.at("elasticPolicy");
  const Node& processes = elastic.at("nProcPerNode").is_null() ? per_node : elastic.at("nProcPerNode");
  inject(result, "PET_NPROC_PER_NODE", quantity_in(processes), processes.where);
  if (elastic.is_null()) {
    inject(result, "PET_NNODES", result.pods, size);
    return result;
  }
  // Without limits of its own, an elastic job has as many nodes as workers. One limit stands for both.
  const Node& least = elastic.at("minReplicas").is_null() ? elastic.at("maxReplicas") : elastic.at("minReplicas");
  const Node& most = elastic.at("maxReplicas").is_null() ? least : elastic.at("maxReplicas");
  const Node& nodes = most.is_null() ? roles.at("Worker").at("replicas") : most;
  result.variables.push_back({"PET_NNODES", std::nullopt, nodes.where});
  if (least.text == most.text && quantity_in(nodes)) {
    result.variables.back().value = fmt::format("{0}:{0}", *quantity_in(nodes));
  }
  inject_unknown(result, "PET_RDZV_BACKEND PET_RDZV_ENDPOINT");
  result.has_unknown_variables = true;
  result.pods = std::nullopt;
  return result;
}

/// The task that an argument such as `--master=NAME` gives the role to.
std::string_view task_in_role(const Node& arguments, std::string_view role) {
  for (const Node* argument : arguments.items) {
    std::string_view text = argument->text;
    text.remove_prefix(std::min(text.find_first_not_of('-'), text.size()));
    if (text.starts_with(fmt::format("{}=", role))) {
      return text.substr(role.size() + 1);
    }
  }
  return role;
}

void inject_task_hosts(std::span<const Node* const> tasks, Operator& result) {
  for (const Node* task : tasks) {
    std::string name = replace_all(task->at("name").text, "-", "_");
    std::ranges::transform(name, name.begin(), to_upper);
    const Node& replicas = task->at("replicas");
    const bool share_host_name = !task->at("template").at("spec").at("hostname").is_null();
    inject(result, fmt::format("VC_{}_NUM", name), share_host_name ? 1 : quantity_in(replicas), replicas.where);
    result.variables.push_back({fmt::format("VC_{}_HOSTS", name)});
  }
}

void inject_torch_group(std::span<const Node* const> tasks, const Node& arguments, Operator& result) {
  const auto count_in_role = [&](std::string_view role) {
    return std::ranges::count(tasks, task_in_role(arguments, role),
                              [](const Node* task) { return std::string_view(task->at("name").text); });
  };
  if (count_in_role("master") > 0) {
    // Releases differ in whether they count the pods of other tasks.
    const bool has_other_tasks = count_in_role("master") + count_in_role("worker") != std::ssize(tasks);
    inject(result, "WORLD_SIZE", has_other_tasks ? std::nullopt : result.pods, place_of_size(result));
    inject_unknown(result, "MASTER_ADDR MASTER_PORT RANK");
  }
}

/// Volcano sets variables only through the plugins that the job lists.
Operator volcano_job(const Node& spec) {
  Operator result;
  const std::vector<const Node*>& tasks = spec.at("tasks").items;
  count_pods(tasks, std::nullopt, result);
  bool has_service = false;
  for (const auto& [plugin, arguments] : spec.at("plugins").entries) {
    if (plugin->text == "env") {
      inject_unknown(result, "VC_TASK_INDEX VK_TASK_INDEX");
    } else if (plugin->text == "pytorch") {
      inject_torch_group(tasks, *arguments, result);
    }
    // The plugins for frameworks bring `svc` with them.
    has_service |= is_one_of(plugin->text, "svc pytorch mpi tensorflow");
    result.has_unknown_variables |= !is_one_of(plugin->text, "env ssh svc pytorch");
  }
  if (has_service) {
    inject_task_hosts(tasks, result);
  }
  return result;
}

constexpr std::string_view k_ascend_container = "ascend";

/// Null for a virtual NPU, whose name has its size after a dash.
const Node* npu_request(const Node& role) {
  for (const Node* container : role.at("template").at("spec").at("containers").items) {
    for (const auto& [resource, amount] : container->at("resources").at("requests").entries) {
      if (container->at("name").text == k_ascend_container && resource->text.starts_with("huawei.com/Ascend") &&
          !contains(resource->text, "-")) {
        return amount;
      }
    }
  }
  return nullptr;
}

/// MindCluster's operator counts NPUs in WORLD_SIZE, and pods in RANK.
Operator ascend_job(const Node& object) {
  Operator result{.container = k_ascend_container, .has_unknown_variables = true};
  const std::vector<const Node*> roles = values_of(object.at("spec").at("replicaSpecs"));
  count_pods(roles, 1, result);
  if (object.at("metadata").at("labels").at("framework").text != "pytorch" || roles.empty()) {
    return result;
  }
  const Node* request = npu_request(*roles.back());
  const bool are_alike = request != nullptr && std::ranges::all_of(roles, [&](const Node* role) {
                           const Node* own = npu_request(*role);
                           return own != nullptr && own->text == request->text;
                         });
  const Quantity per_pod = are_alike ? quantity_in(*request) : std::nullopt;
  inject(result, "LOCAL_WORLD_SIZE", per_pod, are_alike ? request->where : Location());
  inject(result, "WORLD_SIZE", product_of(result.pods, per_pod), place_of_size(result));
  inject_unknown(result, "MASTER_ADDR MASTER_PORT RANK LOCAL_RANK");
  return result;
}

}  // namespace

Operator operator_of(const Node& object) {
  const std::string& kind = object.at("kind").text;
  const std::string& api = object.at("apiVersion").text;
  const Node& spec = object.at("spec");
  if (kind == "PyTorchJob" && api.starts_with("kubeflow.org/")) {
    return pytorch_job(spec);
  }
  if (kind == "Job" && api.starts_with("batch.volcano.sh/")) {
    return volcano_job(spec);
  }
  if (kind == "AscendJob") {
    return ascend_job(object);
  }
  Operator result;
  if (!is_one_of(kind, k_plain_kinds) || (kind == "Job" && !api.starts_with("batch/"))) {
    result.has_unknown_variables = true;
    result.may_size_launcher = true;
  } else if (kind == "JobSet" || spec.at("completionMode").text == "Indexed" ||
             spec.at("jobTemplate").at("spec").at("completionMode").text == "Indexed") {
    inject_unknown(result, "JOB_COMPLETION_INDEX");
  }
  return result;
}

}  // namespace trainplan::document
