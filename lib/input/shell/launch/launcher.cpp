#include "input/shell/launch/launcher.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/programs.hpp"
#include "flags/table.hpp"
#include "flags/tools.hpp"
#include "input/shell/launch/launcher_options.hpp"

namespace trainplan::shell {
namespace {

/// Other programs have the common flags too.
constexpr std::string_view k_telling_flags[] = {"--micro-batch-size",  "--max-position-embeddings",
                                                "--global-batch-size", "--num-attention-heads",
                                                "--train-iters",       "--use-mcore-models"};
constexpr std::string_view k_common_flags[] = {"--num-layers",
                                               "--hidden-size",
                                               "--seq-length",
                                               "--tokenizer-type",
                                               "--ffn-hidden-size",
                                               "--tensor-model-parallel-size",
                                               "--pipeline-model-parallel-size"};

bool is_launcher(std::string_view program) {
  return launcher_named(program).has_value();
}

class FlagCount {
public:
  void add(std::string_view word) {
    const std::string_view name = word.starts_with("--") ? spelling_in(trim(word)) : "";
    m_telling += std::ranges::count(k_telling_flags, name);
    m_common += std::ranges::count(k_common_flags, name);
  }
  bool is_empty() const { return m_telling + m_common == 0; }
  bool is_convincing() const { return m_telling > 0 && m_telling + m_common >= 3; }

private:
  std::ptrdiff_t m_telling = 0;
  std::ptrdiff_t m_common = 0;
};

bool is_training_flag(const Field& field) {
  const std::string_view name = spelling_in(field.text.bytes());
  return name.starts_with("--") && !specs_spelled(name).empty();
}

const Field* find_entry(std::span<const Field> fields) {
  FlagCount count;
  const Field* program = nullptr;
  for (const Field& field : fields) {
    count.add(field.text.bytes());
    if (!count.is_empty()) {
      break;
    }
    if (program_in(field).ends_with(".py") && !looks_like_flag(field.text.bytes())) {
      // Python programs in front of a stock entry only start it.
      if (is_known_trainer(program_in(field)) &&
          (program == nullptr || (&field != &fields.back() && is_training_flag((&field)[1])))) {
        return &field;
      }
      program = program != nullptr ? program : &field;
    }
  }
  if (program != nullptr) {
    return program;
  }
  // A module or a variable names it, so it is the word before the job's flags.
  const auto runner = std::ranges::find_if(fields, [](const Field& field) { return is_runner(field.text.bytes()); });
  // MindSpeed-LLM has a flag --nnodes too.
  auto entry = std::find_if(runner, fields.end(), [](const Field& field) {
    return is_training_flag(field) && !is_size_option(field.text.bytes());
  });
  if (entry == fields.end()) {
    return nullptr;
  }
  for (--entry; entry > runner + 1; --entry) {
    const std::string_view before = entry[-1].text.bytes();
    if (!looks_like_flag(entry->text.bytes()) && !(looks_like_flag(before) && launcher_option_takes_value(before))) {
      break;
    }
  }
  return entry > runner ? &*entry : nullptr;
}

/// Jobs, containers and environments are often named after a launcher, and then another runner follows.
bool starts_launcher(std::span<const Field> prefix, std::size_t index) {
  const auto launcher = launcher_named(program_in(prefix[index]));
  if (!launcher || looks_like_flag(prefix[index].text.bytes()) ||
      (index > 0 && is_one_of(prefix[index - 1].text.bytes(), "-n --name -J --job-name"))) {
    return false;
  }
  const std::span<const Field> rest = prefix.subspan(index + 1);
  return is_torch(*launcher) || read_launcher_options(*launcher, rest).has_program ||
         std::ranges::none_of(rest, [](const Field& field) { return is_runner(field.text.bytes()); });
}

}  // namespace

std::string_view program_in(const Field& field) {
  return file_name_of(trim(field.text.bytes()));
}

bool is_runner(std::string_view word) {
  const std::string_view program = file_name_of(trim(word));
  const bool is_python = program.starts_with("python") &&
                         program.find_first_not_of("0123456789.", 6) == std::string::npos;
  return !word.starts_with('-') &&
         (is_python || is_launcher(program) || is_one_of(program, "srun mpirun mpiexec horovodrun"));
}

std::optional<Start> read_start(std::span<const Field> fields) {
  const Field* entry = find_entry(fields);
  if (entry == nullptr) {
    return std::nullopt;
  }
  const auto index = static_cast<std::size_t>(entry - fields.data());
  Start start{.prefix = fields.first(index), .entry = entry, .arguments = fields.subspan(index + 1)};
  for (std::size_t i = 0; i < index && start.launcher == nullptr; ++i) {
    if (starts_launcher(start.prefix, i)) {
      start.launcher = &fields[i];
      start.launcher_options = start.prefix.subspan(i + 1);
    }
  }
  const auto colon = std::ranges::find_if(start.arguments, [](const Field& field) { return field.is(":"); });
  const auto takes_programs = [](const Field& field) { return is_one_of(program_in(field), "mpirun mpiexec srun"); };
  if (colon != start.arguments.end() && std::ranges::any_of(start.prefix, takes_programs)) {
    start.arguments = {start.arguments.begin(), colon};
    start.is_one_of_several = true;
  }
  return start;
}

bool is_training(const Start& start) {
  const std::string_view program = program_in(*start.entry);
  if (program_named(program).flags == Program::Flags::unrelated) {
    return false;
  }
  FlagCount count;
  for (const Field& argument : start.arguments) {
    count.add(argument.text.bytes());
    if (const Unknown* unknown = argument.text.unknown()) {
      std::ranges::for_each(unknown->flags, [&](const std::string& flag) { count.add(flag); });
    }
    if (count.is_convincing()) {
      return true;
    }
  }
  if (!is_known_trainer(program)) {
    return false;
  }
  // The name is enough if Python runs it, and its arguments are not those of some other trainer.
  const bool is_run = start.launcher != nullptr || std::ranges::any_of(start.prefix, [](const Field& field) {
                        return is_runner(field.text.bytes()) || field.text.size() == 1;
                      });
  const bool is_argument = start.launcher == nullptr &&
                           std::ranges::any_of(start.prefix, [](const Field& field) { return field.is("-m"); });
  const auto is_foreign = [](const Field& field) {
    return looks_like_flag(field.text.bytes()) && !is_size_option(field.text.bytes());
  };
  return is_run && !is_argument &&
         (std::ranges::any_of(start.arguments, is_training_flag) || std::ranges::none_of(start.arguments, is_foreign));
}

bool starts_training(std::span<const Field> fields) {
  const auto start = read_start(fields);
  return start && is_training(*start);
}

bool has_trace_of_training(std::string_view text) {
  const auto is_in_text = [&](std::string_view sign) { return contains(text, sign); };
  return std::ranges::any_of(k_telling_flags, is_in_text) || std::ranges::any_of(k_common_flags, is_in_text) ||
         std::ranges::any_of(known_programs(),
                             [&](const Program& row) { return row.trains() && is_in_text(row.name); }) ||
         std::ranges::any_of(split_words("torchrun torch.distributed msrun"), is_in_text);
}

bool is_tool_run(const Start& start) {
  const std::optional<Tool> tool = tool_named(program_in(*start.entry));
  // Many projects have scripts of these names.
  return tool && std::ranges::count_if(start.arguments, [&](const Field& field) {
                   return is_telling_flag(*tool, spelling_in(field.text.bytes()));
                 }) >= 2;
}

bool is_named_for_training(std::string_view path) {
  const std::string name = to_lower(file_name_of(path));
  // These tell of the chores around a job, as in prepare_train_data.sh.
  const auto is_in_name = [&](std::string_view word) { return contains(name, word); };
  return (is_in_name("train") || is_in_name("tune")) &&
         std::ranges::none_of(split_words("clean convert data download env install kill monitor prep setup stop"),
                              is_in_name);
}

bool mentions_training(std::string_view text) {
  FlagCount count;
  bool has_entry = false;
  for (std::size_t end = 0; end < text.size(); ++end) {
    const std::size_t begin = end;
    end = std::min(text.find_first_of(" \t\r\n\"'=(", begin), text.size());
    const std::string_view word = text.substr(begin, end - begin);
    count.add(word);
    if (word.ends_with(".py") && is_known_trainer(file_name_of(word))) {
      return true;
    }
    has_entry |= word.ends_with(".py") && program_named(word).flags != Program::Flags::unrelated;
  }
  return has_entry && count.is_convincing();
}

}  // namespace trainplan::shell
