#include "plan/time/transfers.hpp"

#include <algorithm>
#include <cmath>

namespace trainplan::timing {
namespace {

double members_in_node(const Machine& machine, Group group) {
  return std::clamp(std::floor(machine.node_size / group.stride), 1.0, group.size);
}

double seconds_inside(const Machine& machine, double peers, double bytes) {
  const double links_used = machine.mesh_links > 0 ? std::min(1.0, peers / machine.mesh_links) : 1;
  return peers < 1 ? 0 : machine.reached.latency + bytes / (machine.node_bandwidth * links_used * machine.reached.link);
}

double seconds_across(const Machine& machine, double rounds, double bytes) {
  return rounds * machine.reached.latency + bytes / (machine.network_bandwidth * machine.reached.network);
}

/// Both kinds of link work at once, so the slower sets the time.
Transfer slower_of(double inside, double across) {
  return across > inside ? Transfer{0, across} : Transfer{inside, 0};
}

Transfer gather_time(const Machine& machine, Group group, double bytes) {
  const double members = members_in_node(machine, group);
  const double nodes = group.size / members;
  const double rounds = std::ceil(std::log2(nodes));
  if (machine.mesh_links > 0) {
    // Each member of a node fetches its own share from the other nodes, and then the node's members trade shares.
    return {seconds_inside(machine, members - 1, bytes * (members - 1) / members),
            seconds_across(machine, rounds, bytes / members * (nodes - 1) / nodes)};
  }
  // Rings pass every other rank's share through each node, over the network ports of all its members.
  const double passed = bytes * (group.size - 1) / group.size;
  return slower_of(seconds_inside(machine, members - 1, passed),
                   nodes > 1 ? seconds_across(machine, rounds, passed / members) : 0);
}

Transfer exchange_time(const Machine& machine, Group group, double bytes, double merged_copies) {
  const double members = members_in_node(machine, group);
  const double nodes = group.size / members;
  // The chance that a token has a copy for a given other node.
  const double is_wanted = 1 - std::pow(1 - 1 / nodes, merged_copies);
  const double forwarded = merged_copies > 1 ? bytes * (members - 1) / members : bytes * (members - 1) / group.size;
  return slower_of(seconds_inside(machine, members - 1, forwarded),
                   nodes > 1 ? seconds_across(machine, 1, bytes / merged_copies * (nodes - 1) * is_wanted) : 0);
}

/// All wait for the slowest link.
Transfer send_time(const Machine& machine, Group group, double bytes) {
  return members_in_node(machine, group) < group.size ? Transfer{0, seconds_across(machine, 1, bytes)}
                                                      : Transfer{seconds_inside(machine, 1, bytes), 0};
}

}  // namespace

Transfer transfer_time(const Machine& machine, const Collective& collective) {
  const auto& [term, pattern, group, bytes, times, is_overlapped, merged_copies] = collective;
  if (group.size <= 1 || bytes <= 0) {
    return {};
  }
  return times * (pattern == Pattern::gather     ? gather_time(machine, group, bytes)
                  : pattern == Pattern::exchange ? exchange_time(machine, group, bytes, merged_copies)
                                                 : send_time(machine, group, bytes));
}

double traffic_seconds(const Machine& machine, double bytes) {
  return bytes / (machine.memory_bandwidth * machine.reached.memory);
}

double host_copy_seconds(const Machine& machine, double bytes) {
  return bytes / (machine.host_bandwidth * machine.reached.host);
}

double exposed(const Machine& machine, double seconds, double cover) {
  return seconds - machine.reached.overlap * std::min(seconds, cover);
}

Transfer exposed(const Machine& machine, Transfer transfer, double cover) {
  const double whole = transfer.total();
  return whole > 0 ? exposed(machine, whole, cover) / whole * transfer : transfer;
}

}  // namespace trainplan::timing
