#include "input/shell/launch/rendezvous_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "base/number.hpp"
#include "base/text.hpp"
#include "input/shell/launch/option_mistakes.hpp"
#include "input/shell/launch/rendezvous.hpp"

namespace trainplan::shell {

constexpr RuleInfo k_master_is_localhost{
  .name = "master-is-localhost",
  .severity = Severity::warning,
  .why =
    "With localhost as the master, each node looks for it on itself, and they never meet. This is an error where the "
    "command is sure to run on a node other than the first. Otherwise it is a warning, because the other nodes may "
    "be given the real address. A default such as ${MASTER_ADDR:-localhost} is reported only under srun.",
  .upstream = "torchrun",
  .bad = "torchrun --nnodes 2 --node_rank 0 --master_addr localhost pretrain_gpt.py --num-layers 8\n",
  .good = "torchrun --nnodes 2 --node_rank 0 --master_addr 10.0.0.1 pretrain_gpt.py --num-layers 8\n",
  .example_file = "train.sh",
};

constexpr RuleInfo k_nodes_share_rank{
  .name = "nodes-share-rank",
  .why =
    "The batch script works out srun's words once, on the first node, so every node gets the same node rank. That "
    "holds for $SLURM_NODEID too, unless a shell that srun starts expands it.",
  .upstream = "Slurm",
  .bad = "srun -N 2 torchrun --nnodes 2 --node_rank $SLURM_NODEID --master_addr n0 pretrain_gpt.py --num-layers 8\n",
  .good =
    "srun -N 2 bash -c 'torchrun --nnodes 2 --node_rank $SLURM_NODEID --master_addr n0 pretrain_gpt.py "
    "--num-layers 8'\n",
  .example_file = "train.sh",
};

namespace {

constexpr std::string_view k_unread_may_change = "a sourced file that was not read may change the values";

/// Whether srun starts this launcher on more than one node.
bool is_spread(const LauncherCheck& check) {
  return check.step && (check.step->nodes.value > 1 || (!check.step->nodes.value && !check.step->is_partial));
}

/// What torchrun finds wrong with the master's address or port, or nothing.
std::string fault_in_host(std::string_view host) {
  const auto is_allowed = [](char c) { return is_name_character(c) || contains(".:-", {&c, 1}); };
  return !is_ascii(host) || (!host.empty() && std::ranges::all_of(host, is_allowed))
           ? ""
           : fmt::format("'{}' is no host name or address", abridged(host));
}

std::string fault_in_port(std::string_view port) {
  return is_digits(port) && port.size() <= 5 && parse_python_int(port) <= k_highest_port
           ? ""
           : fmt::format("there is no port '{}'; ports go from 0 to {}", abridged(port), k_highest_port);
}

/// Published scripts write '$master_ip' in quotes for an address to be filled in. If the script has such a variable,
/// the quotes are a mistake.
bool is_placeholder(std::string_view host, const Trace& trace) {
  return host.starts_with('$') && is_variable_name(host.substr(1)) && std::ranges::none_of(host, is_upper) &&
         !trace.slots.contains(host.substr(1));
}

/// False if it has reported the address or the port.
bool check_endpoint(const LauncherCheck& check, const Rendezvous& rendezvous) {
  const auto passes = [&](const OptionUse* use, std::string fault) {
    const bool is_sound = fault.empty();
    if (!is_sound) {
      check.report(k_launcher_option_invalid, use, std::move(fault));
    }
    return is_sound;
  };
  if (rendezvous.address != nullptr && is_placeholder(rendezvous.address->value.bytes(), check.trace)) {
    check.draft.placeholders.push_back({check.origin_of(rendezvous.address), rendezvous.address->spelling});
    return true;
  }
  if (const auto text = check.value_of(rendezvous.endpoint); text && !trim(*text).empty()) {
    const Endpoint endpoint = split_endpoint(*text);
    const bool needs_port = rendezvous.kind == Rendezvous::Kind::fixed;
    return passes(rendezvous.endpoint, fault_in_host(endpoint.host)) &&
           passes(rendezvous.endpoint, endpoint.port ? fault_in_port(*endpoint.port)
                                       : needs_port  ? "the static rendezvous needs an endpoint with a port"
                                                     : "");
  }
  const auto port = check.integer_of(rendezvous.port);
  return (!check.value_of(rendezvous.address) ||
          passes(rendezvous.address, fault_in_host(rendezvous.host().value_or("")))) &&
         (!port || passes(rendezvous.port, fault_in_port(std::to_string(*port))));
}

/// Node 0 takes a free port, and nothing tells the others which.
void check_free_port(const LauncherCheck& check, const Rendezvous& rendezvous) {
  const OptionUse* use = rendezvous.endpoint != nullptr ? rendezvous.endpoint : rendezvous.port;
  const std::string_view text = use != nullptr ? use->value.bytes() : "";
  if (parse_python_int(use == rendezvous.endpoint ? split_endpoint(text).port.value_or("") : text) == 0) {
    check.report(k_launcher_option_invalid, use, "port 0 is any free port, so the other nodes cannot find it")
      .help = "choose a port, such as 29500";
  }
}

void check_rank_range(const LauncherCheck& check, const Rendezvous& rendezvous, std::int64_t nodes) {
  const auto rank = check.integer_of(rendezvous.rank);
  if (!rank || (*rank >= 0 && *rank < nodes)) {
    return;
  }
  const OptionUse* count = check.find(OptionRole::nodes);
  Diagnostic& finding = check.report(
    k_launcher_option_invalid, rendezvous.rank,
    fmt::format("a job on {} has no node rank {}, so its nodes never meet", counted(nodes, "node"), *rank));
  finding.help = "node ranks count from 0, and stay below --nnodes";
  if (count != nullptr) {
    finding.related.push_back({check.origin_of(count), "the number of nodes"});
  }
  LauncherCheck::soften(finding, *rank >= 0 && (count == nullptr || check.is_default(count)),
                        "the number of nodes is a default, which the job's environment may replace");
  LauncherCheck::soften(finding, !check.trace.unread_files.empty(), k_unread_may_change);
}

void check_shared_rank(const LauncherCheck& check, const Rendezvous& rendezvous) {
  const Unknown* cause = rendezvous.rank != nullptr ? rendezvous.rank->value.cause() : nullptr;
  const bool is_own_of_task = cause != nullptr && is_one_of(cause->name, "SLURM_NODEID SLURM_PROCID");
  const bool is_fixed = check.integer_of(rendezvous.rank) && check.is_same_for_all_tasks();
  if (!is_spread(check) || !(rendezvous.rank == nullptr || is_fixed || (is_own_of_task && check.is_expanded_once()))) {
    return;
  }
  Diagnostic& finding = check.report(
    k_nodes_share_rank, rendezvous.rank,
    is_own_of_task ? fmt::format("${} is expanded before srun starts, so every node gets node rank 0", cause->name)
                   : fmt::format("srun gives every node the node rank {}, so they never meet",
                                 check.integer_of(rendezvous.rank).value_or(0)));
  finding.help = "use --rdzv_backend c10d, or start torchrun with srun bash -c '... --node_rank $SLURM_NODEID ...'";
  LauncherCheck::soften(finding, rendezvous.rank == nullptr, "PET_ variables of the job's environment may change this");
  LauncherCheck::soften(finding, !check.step->nodes.value, "the number of nodes that srun uses is not known");
}

bool is_loopback(std::string_view host) {
  return host.starts_with("127.") || is_one_of(to_lower(host), "localhost ::1 0:0:0:0:0:0:0:1 0.0.0.0");
}

void report_localhost(const LauncherCheck& check, const Rendezvous& rendezvous, std::int64_t nodes) {
  const OptionUse* master = rendezvous.endpoint != nullptr ? rendezvous.endpoint : rendezvous.address;
  const bool is_c10d = rendezvous.kind == Rendezvous::Kind::c10d;
  const Launcher launcher = check.options->launcher;
  // With no word about the other nodes at all, the platform is likely to tell the launcher through variables.
  const bool is_preset = master == nullptr && (is_torch(launcher) || launcher == Launcher::msrun) &&
                         (is_c10d || rendezvous.rank != nullptr || is_spread(check));
  const bool is_written = master != nullptr && is_loopback(rendezvous.host().value_or("")) &&
                          (!check.is_default(master) || (is_spread(check) && !check.is_slurm_default(master)));
  if (!is_preset && !is_written) {
    return;
  }
  Diagnostic& finding = check.report(
    k_master_is_localhost, master,
    is_written ? fmt::format("the master of {} nodes is {}, so each looks for it on itself", nodes, *rendezvous.host())
               : fmt::format("no master is named for {} nodes, so each looks for it on itself", nodes));
  finding.help = fmt::format("give {} an address of the first node that the others can reach",
                             is_written ? master->spelling
                             : is_c10d  ? "--rdzv_endpoint"
                                        : "--master_addr");
  if (is_c10d && check.find(OptionRole::master_addr) != nullptr) {
    finding.notes.emplace_back("the c10d rendezvous does not read --master_addr");
  }
  // Several launchers on one machine can meet there, if each has devices of its own.
  const bool is_elsewhere = (check.step && check.step->nodes.value > 1 && check.is_same_for_all_tasks()) ||
                            (check.integer_of(rendezvous.rank) > 0 && !check.is_default(rendezvous.rank) &&
                             !check.chooses_devices());
  if (is_written && is_elsewhere && !check.is_default(master) && check.trace.unread_files.empty()) {
    finding.severity = Severity::error;
  }
}

void report_standalone(const LauncherCheck& check, std::int64_t nodes) {
  const OptionUse* count = check.find(OptionRole::nodes);
  Diagnostic& finding = check.report(
    k_launcher_option_invalid, count,
    fmt::format("with --standalone no other node can join, and it waits for {}", nodes));
  finding.related.push_back({check.origin_of(check.options->find("--standalone")), "for a job on one node"});
  finding.help = "remove --standalone, and name the master";
  LauncherCheck::soften(finding, !check.trace.unread_files.empty(), k_unread_may_change);
}

}  // namespace

void find_rendezvous_mistakes(const LauncherCheck& check) {
  const Rendezvous rendezvous = rendezvous_of(*check.options);
  const bool is_torchrun = is_torch(check.options->launcher);
  const bool is_fixed = rendezvous.kind == Rendezvous::Kind::fixed;
  const auto nodes = check.nodes();
  if ((is_torchrun && !check_endpoint(check, rendezvous)) || !nodes || rendezvous.kind == Rendezvous::Kind::other) {
    return;
  }
  if (is_torchrun) {
    check_rank_range(check, rendezvous, nodes->most);
  }
  // The static rendezvous waits for the most nodes, and the others for the fewest.
  const std::int64_t awaited = is_fixed ? nodes->most : nodes->least;
  if (awaited == 1) {
    return;
  }
  if (rendezvous.kind == Rendezvous::Kind::standalone) {
    report_standalone(check, awaited);
    return;
  }
  report_localhost(check, rendezvous, awaited);
  if (is_torchrun) {
    check_free_port(check, rendezvous);
  }
  if (is_torchrun && is_fixed) {
    check_shared_rank(check, rendezvous);
  }
}

}  // namespace trainplan::shell
