#include "check/examples.hpp"

#include <algorithm>

#include "base/json_tree.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/command_words.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_config_prefix = "config.";

std::vector<std::string> example_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (const char c : text) {
    if (quote == 0 && (c == ' ' || c == '\n')) {
      is_in_word = false;
      continue;
    }
    if (!is_in_word) {
      words.emplace_back();
      is_in_word = true;
    }
    if (c == quote || (quote == 0 && (c == '\'' || c == '"'))) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

}  // namespace

Input input_from_example(std::string_view example) {
  const std::vector<std::string> words = example_words(example);
  Launch launch{.cluster = {.world_size = k_example_world_size}};
  auto word = words.begin();
  for (; word != words.end() && !word->starts_with('-') && *word != "without"; ++word) {
    const auto sign = word->find('=');
    if (sign == std::string::npos) {
      launch.entry = Word{.text = *word};
    } else if (word->starts_with("WORLD_SIZE=")) {
      launch.cluster.world_size = parse_python_int(word->substr(sign + 1));
    } else if (word->starts_with("LOCAL_WORLD_SIZE=")) {
      launch.cluster.devices_per_node = parse_python_int(word->substr(sign + 1));
    } else if (!word->starts_with(k_config_prefix)) {
      launch.env.push_back({word->substr(0, sign), {.text = word->substr(sign + 1)}});
    }
  }

  std::vector<std::string> argv;
  bool is_kept = false;
  for (const std::string_view base : split_words(k_example_base)) {
    if (base.starts_with("--")) {
      is_kept = std::ranges::none_of(words,
                                     [&](std::string_view given) { return given.substr(0, given.find('=')) == base; });
    }
    if (is_kept) {
      argv.emplace_back(base);
    }
  }
  argv.insert(argv.end(), word, std::find(word, words.end(), "without"));

  Input input{.path = std::string(k_command_line_name)};
  launch.argv = words_from_command_line(argv, input.sources);
  input.launches.push_back(std::move(launch));
  return input;
}

std::shared_ptr<const shape::ModelConfig> model_from_example(std::string_view example) {
  std::string keys;
  for (const std::string& word : example_words(example)) {
    if (const auto sign = word.find('='); word.starts_with(k_config_prefix) && sign != std::string::npos) {
      const std::string value = word.substr(sign + 1);
      keys += ",\n\"" + word.substr(k_config_prefix.size(), sign - k_config_prefix.size()) +
              "\": " + (is_valid_json(value) ? value : "\"" + value + "\"");
    }
  }
  const std::string start = R"({"model_type": "llama", "num_hidden_layers": 8, "hidden_size": 1024, )"
                            R"("num_attention_heads": 16, "intermediate_size": 4096, "max_position_embeddings": 4096)";
  return keys.empty()
           ? nullptr
           : std::make_shared<shape::ModelConfig>(shape::parse_model_config("config.json", start + keys + "}"));
}

}  // namespace trainplan
