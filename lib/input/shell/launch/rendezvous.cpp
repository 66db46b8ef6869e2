#include "input/shell/launch/rendezvous.hpp"

#include "base/text.hpp"

namespace trainplan::shell {
namespace {

std::string_view without_brackets(std::string_view host) {
  return host.size() > 1 && host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

Rendezvous::Kind kind_of(const LauncherOptions& options) {
  using Kind = Rendezvous::Kind;
  if (options.is_on("--standalone")) {
    return options.find("--standalone")->value.cause() == nullptr ? Kind::standalone : Kind::other;
  }
  const OptionUse* backend = options.find("--rdzv_backend");
  const std::string_view name = backend != nullptr ? backend->value.bytes() : "static";
  return name == "static" ? Kind::fixed : name == "c10d" ? Kind::c10d : Kind::other;
}

}  // namespace

Endpoint split_endpoint(std::string_view text) {
  text = trim(text);
  const std::size_t colon = without_brackets(text).size() < text.size() ? std::string_view::npos : text.rfind(':');
  if (colon == std::string_view::npos) {
    return {without_brackets(text)};
  }
  return {without_brackets(text.substr(0, colon)), text.substr(colon + 1)};
}

std::optional<std::string> Rendezvous::host() const {
  const std::string_view host = endpoint != nullptr  ? split_endpoint(endpoint->value.bytes()).host
                                : address != nullptr ? without_brackets(trim(address->value.bytes()))
                                                     : "";
  return host.empty() || host.find(Text::k_unknown_byte) != std::string_view::npos ? std::nullopt
                                                                                   : std::optional(std::string(host));
}

Rendezvous rendezvous_of(const LauncherOptions& options) {
  Rendezvous rendezvous{kind_of(options)};
  const bool is_fixed = rendezvous.kind == Rendezvous::Kind::fixed;
  const OptionUse* endpoint = options.find("--rdzv_endpoint");
  if (endpoint != nullptr && !endpoint->value.empty() && (is_fixed || rendezvous.kind == Rendezvous::Kind::c10d)) {
    rendezvous.endpoint = endpoint;
  } else if (is_fixed) {
    rendezvous.address = options.find(OptionRole::master_addr);
    rendezvous.port = options.find(OptionRole::master_port);
  }
  rendezvous.rank = is_fixed ? options.find(OptionRole::node_rank) : nullptr;
  return rendezvous;
}

}  // namespace trainplan::shell
