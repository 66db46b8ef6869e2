#include "base/secret_shapes.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/ascii.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

struct TokenShape {
  std::string_view prefix;
  /// What follows the prefix is at least this long.
  std::size_t least_size;
  /// What it may hold besides letters and digits.
  std::string_view punctuation;
  std::string_view name;
};

constexpr TokenShape k_token_shapes[] = {
  {"hf_", 16, "", "HF_TOKEN"},
  {"api_org_", 16, "", "HF_TOKEN"},
  {"ghp_", 20, "_", "GITHUB_TOKEN"},
  {"gho_", 20, "_", "GITHUB_TOKEN"},
  {"ghu_", 20, "_", "GITHUB_TOKEN"},
  {"ghs_", 20, "_", "GITHUB_TOKEN"},
  {"ghr_", 20, "_", "GITHUB_TOKEN"},
  {"github_pat_", 20, "_", "GITHUB_TOKEN"},
  {"glpat-", 20, "_-.", "GITLAB_TOKEN"},
  {"gldt-", 20, "_-.", "GITLAB_TOKEN"},
  {"glrt-", 20, "_-.", "GITLAB_TOKEN"},
  {"xoxb-", 10, "-", "SLACK_TOKEN"},
  {"xoxp-", 10, "-", "SLACK_TOKEN"},
  {"xoxa-", 10, "-", "SLACK_TOKEN"},
  {"xoxs-", 10, "-", "SLACK_TOKEN"},
  {"xapp-", 10, "-", "SLACK_TOKEN"},
  {"AKIA", 16, "", "ACCESS_KEY_ID"},
  {"ASIA", 16, "", "ACCESS_KEY_ID"},
  {"LTAI", 16, "", "ACCESS_KEY_ID"},
  {"AKID", 16, "", "ACCESS_KEY_ID"},
  {"wandb_v1_", 20, "_", "WANDB_API_KEY"},
  {"sk-", 20, "_-", "API_KEY"},
  {"nvapi-", 20, "_-", "API_KEY"},
  {"AIza", 20, "_-", "API_KEY"},
  {"npm_", 24, "_-", "REGISTRY_TOKEN"},
  {"pypi-", 24, "_-", "REGISTRY_TOKEN"},
  {"dckr_pat_", 24, "_-", "REGISTRY_TOKEN"},
  {"eyJ", 30, "_-.", "WEB_TOKEN"},
};

/// Whoever knows the rest of such an address can post to it.
constexpr std::string_view k_webhook_starts[] = {"hooks.slack.com/", "/api/webhooks/", "/bot/v2/hook/",
                                                 "api.telegram.org/bot", "/webhookb2/"};

constexpr std::string_view k_url_ends = " \t\r\n\"'`";

bool is_letter_or_digit(char c) {
  return is_letter(c) || is_digit(c);
}

bool is_host_character(char c) {
  return is_name_character(c) || c == '.' || c == '-';
}

std::string_view leading(std::string_view text, const auto& belongs) {
  return {text.begin(), std::ranges::find_if_not(text, belongs)};
}

/// The length of the token at the start of the text, or 0.
std::size_t token_size(std::string_view text, const TokenShape& shape) {
  constexpr std::size_t k_longest_token = 4096;
  const std::string_view body = leading(text.substr(shape.prefix.size(), k_longest_token), [&](char c) {
    return is_letter_or_digit(c) || contains(shape.punctuation, {&c, 1});
  });
  // `hf_convertedweights` and `sk-learn-baseline-second-try` are words.
  const bool is_words = std::ranges::all_of(body, is_letter_or_digit)
                          ? body.size() < 20 && std::ranges::all_of(body, is_lower)
                          : longest_mixed_run(body) < 8;
  return body.size() < shape.least_size || is_words ? 0 : shape.prefix.size() + body.size();
}

/// Most words are ruled out by their first letter, or end too soon.
bool may_start_token(std::string_view start) {
  static constexpr auto k_first_letters = [] {
    std::array<bool, 256> letters{};
    for (const TokenShape& shape : k_token_shapes) {
      letters.at(static_cast<unsigned char>(shape.prefix.front())) = true;
    }
    return letters;
  }();
  return k_first_letters.at(static_cast<unsigned char>(start.front())) && std::ranges::all_of(start, is_host_character);
}

void find_tokens(std::string_view text, std::vector<SecretSpan>& found) {
  constexpr std::size_t k_shortest_token = 15;
  for (std::size_t at = 0; at + k_shortest_token <= text.size();) {
    std::size_t size = leading(text.substr(at), is_letter_or_digit).size();
    for (const TokenShape& shape :
         may_start_token(text.substr(at, k_shortest_token)) ? k_token_shapes : std::span<const TokenShape>()) {
      if (text[at] == shape.prefix.front() && text.substr(at).starts_with(shape.prefix)) {
        if (const std::size_t token = token_size(text.substr(at), shape); token > 0) {
          found.push_back({at, at + token, std::string(shape.name)});
          size = token;
        }
      }
    }
    at += size + 1;
  }
}

/// Takes the text from `start` for `user:password@host`. People leave `/`, `#` and `@` unescaped in passwords.
void find_in_authority(std::string_view text, std::size_t start, std::size_t end, std::vector<SecretSpan>& found) {
  const std::string_view rest = text.substr(start, end - start);
  const std::size_t first_sign = rest.find('@');
  const std::size_t sign = rest.substr(0, rest.find('/', first_sign)).rfind('@');
  const std::size_t colon = rest.substr(0, std::min(sign, rest.find('/'))).find(':');
  const std::string_view host = sign == rest.npos ? "" : leading(rest.substr(sign + 1), is_host_character);
  if (const std::string_view user = rest.substr(0, std::min(colon, sign));
      sign != rest.npos && !contains(user, "/") && longest_mixed_run(user) >= 16) {
    found.push_back({start, start + user.size(), variable_name_for(std::string("token for ").append(host))});
  }
  // A message may have cut the address short of its `@`.
  const std::size_t password_end = sign != rest.npos ? sign : rest.rfind("...");
  if (colon == rest.npos || password_end == rest.npos || password_end <= colon + 1 || rest.starts_with('[')) {
    return;
  }
  const std::string_view password = rest.substr(colon + 1, password_end - colon - 1);
  const bool is_port = is_digits(password.substr(0, password.find('/'))) && (contains(password, "/") || host.empty());
  if (!is_port) {
    found.push_back(
      {start + colon + 1, start + password_end, variable_name_for(std::string("password for ").append(host))});
  }
}

void find_in_urls(std::string_view text, std::vector<SecretSpan>& found) {
  for (std::size_t at = text.find("://"); at != std::string_view::npos;) {
    const std::size_t next = text.find("://", at + 3);
    const std::string_view rest = text.substr(0, next);
    const std::size_t end = std::min(rest.find_first_of(k_url_ends, at), rest.size());
    find_in_authority(text, at + 3, end, found);
    for (const std::string_view hook : k_webhook_starts) {
      if (const std::size_t start = text.substr(0, end).find(hook, at); start != std::string_view::npos) {
        found.push_back({start + hook.size(), end, "WEBHOOK_SECRET"});
      }
    }
    at = next;
  }
}

/// A proxy's address often has no scheme: `user:password@host:8080`. An image's `name:tag@sha256:digest` is none.
void find_in_bare_addresses(std::string_view text, std::vector<SecretSpan>& found) {
  for (std::size_t sign = text.find('@'); sign != std::string_view::npos;) {
    const std::size_t start = text.find_last_of(" \t\r\n\"'`=,", sign) + 1;
    const std::size_t end = std::min(text.find_first_of(k_url_ends, sign), text.size());
    const std::string_view user = leading(text.substr(start), is_host_character);
    if (!user.empty() && text[start + user.size()] == ':' && !contains(text.substr(start, sign - start), "/") &&
        !text.substr(sign).starts_with("@sha256:")) {
      find_in_authority(text, start, end, found);
    }
    sign = text.find('@', end);
  }
}

void find_private_keys(std::string_view text, std::vector<SecretSpan>& found) {
  constexpr std::string_view k_edge = "PRIVATE KEY-----";
  for (std::size_t at = text.find(k_edge); at != std::string_view::npos;) {
    const std::size_t end = std::min(text.find("-----END", at), text.size());
    if (const std::size_t dashes = text.rfind("-----", at); dashes != text.npos && text[dashes + 5] == 'B') {
      found.push_back({at + k_edge.size(), std::max(end, at + k_edge.size()), "PRIVATE_KEY"});
      at = end;
    }
    at = text.find(k_edge, at + 1);
  }
}

}  // namespace

void find_secret_shapes(std::string_view text, std::vector<SecretSpan>& found) {
  if (text.find(':') != std::string_view::npos) {
    find_in_urls(text, found);
    find_in_bare_addresses(text, found);
  }
  find_tokens(text, found);
  find_private_keys(text, found);
}

std::string variable_name_for(std::string_view words) {
  std::string name;
  for (const char c : words) {
    if (is_letter_or_digit(c)) {
      name += to_upper(c);
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
  }
  name.resize(name.size() - (name.ends_with('_') ? 1 : 0));
  return is_variable_name(name) ? name : "SECRET_" + name;
}

}  // namespace trainplan
