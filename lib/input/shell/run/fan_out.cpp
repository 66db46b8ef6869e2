#include "input/shell/run/fan_out.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan::shell {
namespace {

std::size_t pdsh_marker_size(std::string_view text) {
  return is_one_of(text.substr(0, 2), "%n %h %u") ? 2 : 0;
}

/// `{}`, `{1}`, `{#}`, `{2/.}` and so on.
std::size_t parallel_marker_size(std::string_view text) {
  constexpr std::size_t k_longest = 8;
  const std::size_t close = text.substr(0, k_longest).find_first_not_of("0123456789#%/.-", 1);
  return text.starts_with('{') && close != text.npos && text[close] == '}' ? close + 1 : 0;
}

/// Gives whether the field held a marker.
template <typename MarkerSize>
bool mask_markers(Shell& shell, Field& field, const MarkerSize& marker_size) {
  const std::string_view bytes = field.text.bytes();
  Text masked;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t size = marker_size(bytes.substr(at));
    if (size > 0) {
      masked.append(field.text, copied, at);
      masked.append(
        shell.opaque(std::string(bytes.substr(at, size)), Unknown::Kind::word, field.text.place(at, at + size)));
      copied = at + size;
    }
    at += std::max<std::size_t>(size, 1);
  }
  if (copied > 0) {
    masked.append(field.text, copied, bytes.size());
    field.text = std::move(masked);
  }
  return copied > 0;
}

}  // namespace

void add_fan_out_unknowns(Shell& shell, Handover& handover) {
  using enum Wrapper::Markers;
  const Wrapper::Markers markers = handover.wrapper->markers;
  if (markers == none) {
    return;
  }
  constexpr std::size_t k_longest_replacement = 64;
  const std::string chosen = handover.replacement.substr(0, k_longest_replacement);
  const auto marker_size = [&](std::string_view text) -> std::size_t {
    if (markers == pdsh) {
      return pdsh_marker_size(text);
    }
    if (!chosen.empty() && text.starts_with(chosen)) {
      return chosen.size();
    }
    return markers == parallel ? parallel_marker_size(text) : 0;
  };

  Fields& command = handover.rest;
  const auto starts_values = [&](const Field& field) {
    return markers == parallel && field.text.bytes().starts_with(":::");
  };
  command.erase(std::ranges::find_if(command, starts_values), command.end());
  bool has_marker = false;
  for (Field& field : command) {
    has_marker |= mask_markers(shell, field, marker_size);
  }
  if (markers != pdsh && !has_marker) {
    const Location place = handover.front.front().place();
    const std::string shown = "the input of " + std::string(handover.wrapper->names);
    command.push_back({shell.opaque(shown, Unknown::Kind::block, place), Field::Count::any, place});
  }
}

}  // namespace trainplan::shell
