#include "input/secret_flags.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"

namespace trainplan {
namespace {

/// Stricter than for variables, because most flags that end in `key` or `token` name a data field or a word.
constexpr std::string_view k_secret_endings[] = {"-wandb-key",  "-api-key",   "-access-key", "-secret-key",
                                                 "-hf-token",   "-hub-token", "-api-token",  "-access-token",
                                                 "-auth-token", "-password",  "-secret"};

std::string variable_name_for(std::string_view spelling) {
  std::string name(spelling.substr(2));
  std::ranges::transform(name, name.begin(), [](char c) { return is_name_character(c) ? to_upper(c) : '_'; });
  return name;
}

bool takes_secret(std::string_view spelling) {
  const auto is_alike = [](char meant, char typed) { return meant == (typed == '_' ? '-' : typed); };
  return std::ranges::any_of(k_secret_endings, [&](std::string_view ending) {
    return spelling.size() >= ending.size() && std::equal(ending.rbegin(), ending.rend(), spelling.rbegin(), is_alike);
  });
}

}  // namespace

void declare_secret_flags(Launch& launch) {
  constexpr std::size_t k_most_secrets = 16;
  const std::size_t most_variables = launch.env.size() + k_most_secrets;
  for (std::size_t index = 0; index < launch.argv.size() && launch.env.size() < most_variables; ++index) {
    const std::string& text = launch.argv[index].text;
    const std::string_view spelling = spelling_in(text);
    if (!spelling.starts_with("--") || !takes_secret(spelling)) {
      continue;
    }
    const bool is_attached = spelling.size() < text.size();
    Word value = launch.argv[is_attached ? index : std::min(index + 1, launch.argv.size() - 1)];
    value.text.erase(0, is_attached ? spelling.size() + 1 : 0);
    const auto holds_it = [&](const Variable& variable) {
      return is_secret_name(variable.name) && variable.value.text == value.text;
    };
    if (!value.is_known() || value.text.empty() || value.text.starts_with("--") ||
        std::ranges::any_of(launch.env, holds_it)) {
      continue;
    }
    std::string name = is_secret_name(value.variable) ? value.variable : variable_name_for(spelling);
    while (std::ranges::count(launch.env, name, &Variable::name) > 0) {
      name += "_FLAG";
    }
    launch.env.push_back({std::move(name), std::move(value)});
  }
}

}  // namespace trainplan
