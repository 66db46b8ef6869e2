#include "base/secrets.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/ascii.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_credential_words =
  "ak sk aksk pw pwd psw pswd secrets cred creds authorization bearer cookie webhooks";
/// These count at the end of a longer word too: PGPASSWORD.
constexpr std::string_view k_credential_endings[] = {"password",    "passwd",  "passwort", "passphrase", "passcode",
                                                     "passkey",     "secret",  "secretid", "secretkey",  "credential",
                                                     "credentials", "webhook", "apikey",   "accesskey",  "accesskeyid",
                                                     "privatekey",  "privkey"};
/// These count directly after an owner: `hftoken`.
constexpr std::string_view k_owned_endings[] = {"key", "token", "pass", "pwd", "ak", "sk"};
/// Training has keys, tokens and passes of its own, so the rest of the name decides.
constexpr std::string_view k_ambiguous_words = "key token pass auth pat";
constexpr std::string_view k_credential_owners =
  "api access app admin root user private master license ssh db auth oauth session refresh secret encryption sas hf "
  "hub huggingface wandb swanlab comet neptune mlflow openai modelscope github gitlab gitee git gh aws s3 obs oss "
  "proxy slack bot client smtp mail ftp redis mysql minio";
constexpr std::string_view k_training_words =
  "text json input output label data dataset field column content prompt answer question query sort cache metric loss "
  "run exp job task model eos bos eod pad unk sep cls mask stop start end image fim special max min num per first last "
  "forward backward use disable enable no train total warmup decay batch";
/// A name that ends in one of these says where a credential is or what it is like.
constexpr std::string_view k_description_words =
  "path file dir folder name type mode method policy pattern len length size dim count limit timeout stdin env var "
  "user username host port sock socket";

enum class Certainty { never, by_value, always };

/// In lower case. `awsSecretKey2` has three.
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (!is_letter(name[at])) {
      continue;
    }
    if (at == 0 || !is_letter(name[at - 1]) || (is_upper(name[at]) && is_lower(name[at - 1]))) {
      words.emplace_back();
    }
    words.back() += to_lower(name[at]);
  }
  return words;
}

bool is_credential_word(std::string_view word) {
  const auto is_owned = [&](std::string_view ending) {
    return word.ends_with(ending) && is_one_of(word.substr(0, word.size() - ending.size()), k_credential_owners);
  };
  return is_one_of(word, k_credential_words) ||
         std::ranges::any_of(k_credential_endings, [&](std::string_view ending) { return word.ends_with(ending); }) ||
         std::ranges::any_of(k_owned_endings, is_owned);
}

/// Every name in a script is asked about, and this quick test spares most of them the rest.
bool has_telling_letters(std::string_view name) {
  static constexpr std::string_view k_parts[] = {"key", "token", "pas", "pat", "pw",  "psw",
                                                 "cre", "auth",  "ak",  "sk",  "ook", "bear"};
  // For each letter, the set of those that follow it at the start of a part.
  static constexpr auto k_followers = [] {
    std::array<std::uint32_t, 32> followers{};
    for (const std::string_view part : k_parts) {
      followers[part[0] & 31] |= 1U << (part[1] & 31);
    }
    return followers;
  }();
  for (std::size_t at = 0; at + 1 < name.size(); ++at) {
    const auto stands_here = [&](std::string_view part) {
      return std::ranges::equal(part, name.substr(at, part.size()), {}, {}, [](char c) { return to_lower(c); });
    };
    if ((k_followers[name[at] & 31] >> (name[at + 1] & 31) & 1U) != 0 && std::ranges::any_of(k_parts, stands_here)) {
      return true;
    }
  }
  return false;
}

Certainty certainty_of(std::string_view name) {
  if (!has_telling_letters(name)) {
    return Certainty::never;
  }
  const std::vector<std::string> words = words_of_name(name);
  const auto has = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](const std::string& word) { return is_one_of(word, list); });
  };
  if (name == "PWD" || is_one_of(words.back(), k_description_words)) {
    return Certainty::never;
  }
  if (std::ranges::any_of(words, is_credential_word) || (has("hook") && has("web url"))) {
    return Certainty::always;
  }
  const bool is_owned = has(k_credential_owners) && !has(k_training_words);
  if (!has(k_ambiguous_words)) {
    if (is_owned && has("keys tokens")) {
      return Certainty::always;
    }
    const bool is_run_together = words.back().ends_with("key") || words.back().ends_with("token");
    return is_run_together ? Certainty::by_value : Certainty::never;
  }
  if (is_one_of(words.back(), "url uri endpoint")) {
    return Certainty::never;
  }
  // Most flags that end in `key` or `token` name a data field or a word.
  const bool is_bare = name.starts_with('-') ? words.size() == 1 : !has(k_training_words);
  return is_owned || (is_bare && is_one_of(words.back(), k_ambiguous_words)) ? Certainty::always : Certainty::by_value;
}

/// Base64 can start with a slash too, but it has capitals and no dot.
bool is_file_path(std::string_view value) {
  return (value.starts_with('/') || value.starts_with("~/") || value.starts_with("./") || value.starts_with("../")) &&
         (contains(value, ".") || std::ranges::none_of(value, is_upper));
}

/// Calls `visit` with each run of letters and digits.
void for_each_run(std::string_view text, const auto& visit) {
  const auto is_in_run = [](char c) { return is_letter(c) || is_digit(c); };
  for (auto start = text.begin(); (start = std::find_if(start, text.end(), is_in_run)) != text.end();) {
    const auto end = std::find_if_not(start, text.end(), is_in_run);
    visit(std::string_view(start, end));
    start = end;
  }
}

/// `Qwen3` or `1000B`.
bool is_model_or_size(std::string_view run) {
  const std::string_view word = run.substr(0, run.find_last_not_of("0123456789") + 1);
  return is_digits(run.substr(0, run.size() - 1)) ||
         (run.size() <= word.size() + 2 && word.size() > 2 && std::ranges::all_of(word.substr(1), is_lower));
}

/// Unlike `input_ids`, `llama2` and `<|im_end|>`.
bool looks_generated(std::string_view value) {
  bool is_found = false;
  for_each_run(value, [&](std::string_view run) {
    const bool is_mixed = std::ranges::any_of(run, is_digit) && std::ranges::any_of(run, is_letter) &&
                          !is_model_or_size(run);
    is_found = is_found || run.size() >= 16 || (is_mixed && run.size() >= (std::ranges::any_of(run, is_upper) ? 5 : 8));
  });
  return is_found;
}

}  // namespace

bool may_name_secret(std::string_view name) {
  return certainty_of(name) != Certainty::never;
}

bool is_secret_name(std::string_view name) {
  return certainty_of(name) == Certainty::always;
}

bool is_secret(std::string_view name, std::string_view value) {
  const Certainty certainty = certainty_of(name);
  if (certainty == Certainty::never || trim(value).empty() ||
      is_one_of(to_lower(value), "0 1 true false yes no on off none null")) {
    return false;
  }
  // Keys and credentials are often kept in files, but a password may well start with a slash.
  if (is_file_path(value) && !to_lower(name).ends_with("password")) {
    return false;
  }
  return certainty == Certainty::always || looks_generated(value);
}

bool is_unexported_secret(std::string_view name, std::string_view value) {
  if (!is_secret(name, value)) {
    return false;
  }
  const std::vector<std::string> words = words_of_name(name);
  const bool names_owner = std::ranges::any_of(
    words, [](const std::string& word) { return is_credential_word(word) || is_one_of(word, k_credential_owners); });
  const bool is_everyday_name = is_one_of(name, k_ambiguous_words) || (words.back() == "key" && !names_owner);
  return !is_everyday_name || looks_generated(value);
}

bool is_distinctive(std::string_view value) {
  const auto is_usual = [](char c) { return is_name_character(c) || contains("-./, ", {&c, 1}); };
  return looks_generated(value) || (value.size() >= 6 && !std::ranges::all_of(value, is_usual));
}

std::size_t longest_mixed_run(std::string_view text) {
  std::size_t longest = 0;
  for_each_run(text, [&](std::string_view run) {
    if (!std::ranges::all_of(run, is_lower) && !std::ranges::all_of(run, is_upper) && !is_digits(run)) {
      longest = std::max(longest, run.size());
    }
  });
  return longest;
}

}  // namespace trainplan
