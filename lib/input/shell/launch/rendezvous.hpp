#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "input/shell/launch/launcher_options.hpp"

namespace trainplan::shell {

constexpr std::int64_t k_highest_port = 65535;

/// `HOST`, `HOST:PORT` or `[IPV6]:PORT`, split as torchrun splits it. Neither part has been checked.
struct Endpoint {
  std::string_view host;
  std::optional<std::string_view> port;
};

Endpoint split_endpoint(std::string_view text);

/// How the launchers of a job's nodes find each other.
struct Rendezvous {
  enum class Kind {
    fixed,       ///< Each is told its rank and where node 0 is: torchrun's `static`, and every other launcher.
    c10d,        ///< They meet at a store that one of them runs, and are given their ranks there.
    standalone,  ///< The launcher meets no other.
    other,       ///< At a service such as etcd, which is no node of the job, or in a way that is not known.
  };

  Kind kind = Kind::fixed;
  /// The options that count for this kind, or null. There is never both an endpoint and an address or a port.
  const OptionUse* endpoint = nullptr;
  const OptionUse* address = nullptr;
  const OptionUse* port = nullptr;
  const OptionUse* rank = nullptr;

  /// The master's name or address, without brackets, if it is known.
  std::optional<std::string> host() const;
};

/// It points into the options.
Rendezvous rendezvous_of(const LauncherOptions& options);

}  // namespace trainplan::shell
