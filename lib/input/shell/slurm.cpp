#include "input/shell/slurm.hpp"

#include <algorithm>
#include <string>

#include "base/number.hpp"
#include "base/text.hpp"
#include "input/shell/starter_options.hpp"

namespace trainplan::shell {
namespace {

constexpr std::string_view k_directive = "#SBATCH";

/// The sum over a list such as `volta:3,kepler:1`.
Amount count_gpus(const Text& list) {
  Amount sum = Amount::of(list);
  sum.value = 0;
  for (const std::string_view item : split(list.bytes(), ',')) {
    const auto count = Amount::of(Text(std::string(item.substr(item.rfind(':') + 1)), {})).value;
    sum.value = sum.value && count && *sum.value <= INT32_MAX - *count ? std::optional(*sum.value + *count)
                                                                       : std::nullopt;
  }
  return sum;
}

/// The devices in a list of resources such as `gpu:a100:4,scratch:200`. One without a count counts once.
Amount count_gres(const Text& list) {
  std::vector<std::string> counts;
  for (std::string_view item : split(list.bytes(), ',')) {
    item.remove_prefix(item.starts_with("gres/") || item.starts_with("gres:") ? 5 : 0);
    const std::string_view last = item.substr(item.rfind(':') + 1);
    if (is_one_of(to_lower(item.substr(0, item.find(':'))), "gpu npu")) {
      counts.emplace_back(std::ranges::any_of(last, is_letter) && std::ranges::count(item, ':') < 2 ? "1" : last);
    }
  }
  if (counts.empty()) {
    return {.is_stated = list.cause() != nullptr};
  }
  return count_gpus(Text(join(counts, ","), Amount::of(list).where));
}

struct SlurmOption {
  /// Its names, without their dashes.
  std::string_view name;
  std::string_view alias;
  Amount Allocation::* amount;
  Amount (*read)(const Text&);
  /// The variable that repeats its value.
  std::string_view variable;
};

constexpr SlurmOption k_slurm_options[] = {
  {"nodes", "N", &Allocation::nodes, Amount::of},
  {"ntasks", "n", &Allocation::tasks, Amount::of},
  {"ntasks-per-node", "tasks-per-node", &Allocation::tasks_per_node, Amount::of, "SLURM_NTASKS_PER_NODE"},
  {"ntasks-per-gpu", "ntasks-per-tres", &Allocation::tasks_per_gpu, Amount::of, "SLURM_NTASKS_PER_GPU"},
  {"gpus", "G", &Allocation::gpus, count_gpus, "SLURM_GPUS"},
  {"gpus-per-node", "", &Allocation::gpus_per_node, count_gpus, "SLURM_GPUS_PER_NODE"},
  {"gpus-per-task", "", &Allocation::gpus_per_task, count_gpus, "SLURM_GPUS_PER_TASK"},
  {"gres", "", &Allocation::gres, count_gres},
};

/// Slurm takes any start of a long name that fits no other. None that ends before the last dash does.
bool is_named(const SlurmOption& option, std::string_view name) {
  const std::size_t dash = option.name.rfind('-');
  return name == option.name || (!name.empty() && name == option.alias) ||
         (dash != std::string_view::npos && name.size() > dash + 1 && option.name.starts_with(name));
}

/// Later options replace earlier ones.
void apply(const StarterOptions& given, Allocation& allocation) {
  if (given.is_open) {
    allocation = {};
    for (const SlurmOption& option : k_slurm_options) {
      (allocation.*option.amount).is_stated = true;
    }
    return;
  }
  for (const StarterOption& each : given.options) {
    allocation.is_exclusive |= each.name == "exclusive";
    for (const SlurmOption& option : k_slurm_options) {
      if (is_named(option, each.name)) {
        allocation.*option.amount = option.read(each.value);
        if (!option.variable.empty()) {
          std::erase_if(allocation.repeated_values,
                        [&](const auto& request) { return request.first == option.variable; });
          allocation.repeated_values.emplace_back(option.variable, each.value);
        }
      }
    }
  }
}

/// The words of a directive. Quotes hold blanks and #, and nothing is expanded.
void split_directive(const Text& line, Fields& words) {
  constexpr std::size_t k_most_words = 1000;
  char quote = 0;
  bool is_in_word = false;
  for (std::size_t i = 0; i < line.size() && words.size() < k_most_words; ++i) {
    const char c = line.bytes()[i];
    if (quote == 0 && c == '#') {
      return;
    }
    if (quote == 0 && (is_blank(c) || c == '\r')) {
      is_in_word = false;
    } else if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
      quote = quote == 0 ? c : '\0';
    } else {
      if (!std::exchange(is_in_word, true)) {
        words.emplace_back();
      }
      const std::size_t end = std::min(line.bytes().find_first_of(" \t\r#\"'", i + 1), line.size());
      words.back().text.append(line, i, end);
      i = end - 1;
    }
  }
}

}  // namespace

Amount Amount::of(const Text& text) {
  Amount amount{.is_stated = true, .where = text.source() ? text.source() : text.place()};
  const std::string_view bytes = text.bytes();
  const std::size_t range = bytes.find_first_of(":-");
  if (range == std::string_view::npos || bytes.substr(0, range) == bytes.substr(range + 1)) {
    amount.value = parse_python_int(bytes.substr(0, range));
  }
  if (amount.value && (*amount.value < 1 || *amount.value > INT32_MAX)) {
    amount.value.reset();
  }
  return amount;
}

Amount Amount::times(const Amount& other) const {
  Amount product{.is_stated = is_stated || other.is_stated, .where = where ? where : other.where};
  if (value && other.value) {
    product.value = *value * *other.value;
  }
  return product;
}

Amount Amount::over(const Amount& other) const {
  Amount quotient = times(other);
  quotient.value = quotient.value && *value % *other.value == 0 ? std::optional(*value / *other.value) : std::nullopt;
  return quotient;
}

Allocation Allocation::submitted_by(std::span<const Field> command) const {
  Allocation job = *this;
  if (const auto options = find_starter(Starter::sbatch, command)) {
    apply(*options, job);
  }
  return job;
}

std::optional<Allocation> Allocation::step_of(std::span<const Field> command) const {
  const auto options = find_starter(Starter::srun, command);
  if (!options) {
    return std::nullopt;
  }
  Allocation own;
  apply(*options, own);
  Allocation step = *this;
  apply(*options, step);
  step.is_exclusive = is_exclusive;
  step.is_partial = own.nodes.is_stated || own.tasks.is_stated ||
                    std::ranges::any_of(options->options, [](const StarterOption& option) {
                      return is_one_of(option.name, "w nodelist x exclude r relative");
                    });
  // Slurm's releases differ on whether a step's own layout or the job's task count wins.
  if (!own.tasks.is_stated && tasks.is_stated && own.tasks_per_node.is_stated &&
      step.nodes.times(step.tasks_per_node).value != tasks.value) {
    step.tasks.value.reset();
  }
  // A step has no more nodes than tasks.
  if (step.nodes.value && step.tasks.value && *step.tasks.value < *step.nodes.value) {
    step.nodes = step.tasks;
  }
  return step;
}

Amount Allocation::task_count() const {
  if (tasks.is_stated) {
    return tasks;
  }
  if (tasks_per_node.is_stated) {
    return nodes.times(tasks_per_node);
  }
  if (tasks_per_gpu.is_stated) {
    return (gpus.is_stated ? gpus : nodes.times(gpus_per_node.is_stated ? gpus_per_node : gres)).times(tasks_per_gpu);
  }
  if (gpus_per_task.is_stated && (gpus.is_stated || gpus_per_node.is_stated)) {
    return (gpus.is_stated ? gpus : nodes.times(gpus_per_node)).over(gpus_per_task);
  }
  return nodes;
}

Amount Allocation::task_count_per_node() const {
  return tasks_per_node.is_stated && !tasks.is_stated ? tasks_per_node : task_count().over(nodes);
}

Amount Allocation::devices_per_node() const {
  if (gpus_per_node.is_stated || gres.is_stated) {
    return gpus_per_node.is_stated ? gpus_per_node : gres;
  }
  if (gpus.is_stated) {
    return gpus.over(nodes);
  }
  if (gpus_per_task.is_stated) {
    return gpus_per_task.times(task_count_per_node());
  }
  return tasks_per_gpu.is_stated ? task_count_per_node().over(tasks_per_gpu) : Amount{};
}

std::vector<Span> batch_directives(const Script& script) {
  // sbatch stops reading at the first command, and takes an indented line for a comment.
  const std::size_t header_end = script.commands.empty() ? script.code.size() : script.commands.front().span.begin;
  std::vector<Span> directives;
  std::ranges::copy_if(script.comments, std::back_inserter(directives), [&](Span comment) {
    return comment.begin <= header_end && script.view(comment).starts_with(k_directive) &&
           (comment.begin == 0 || script.code.bytes()[comment.begin - 1] == '\n');
  });
  return directives;
}

Allocation read_batch_header(const Script& script) {
  constexpr std::size_t k_longest_directive = 1000;
  Fields words;
  for (const Span directive : batch_directives(script)) {
    const std::size_t begin = directive.begin + k_directive.size();
    split_directive(script.code.slice(begin, std::min<std::size_t>(directive.end, begin + k_longest_directive)), words);
  }
  StarterOptions options = read_starter_options(Starter::sbatch, words);
  options.is_open |= std::ranges::any_of(
    words, [](const Field& word) { return is_one_of(to_lower(word.text.bytes()), "hetjob packjob"); });
  Allocation job;
  apply(options, job);
  return job;
}

std::vector<std::pair<std::string_view, Text>> batch_variables(const Allocation& job) {
  std::vector<std::pair<std::string_view, Text>> variables = job.repeated_values;
  const auto supply = [&](std::string_view names, const Amount& amount) {
    for (const std::string_view name : split_words(amount.value ? names : "")) {
      variables.emplace_back(name, Text(std::to_string(*amount.value), amount.where));
    }
  };
  supply("SLURM_NNODES SLURM_JOB_NUM_NODES", job.nodes);
  if (option_lacking_for(job, "SLURM_NTASKS").empty()) {
    supply("SLURM_NTASKS SLURM_NPROCS", job.task_count());
  }
  supply("SLURM_GPUS_ON_NODE", job.devices_per_node());
  return variables;
}

std::string_view option_lacking_for(const Allocation& job, std::string_view variable) {
  if (is_one_of(variable, "SLURM_NTASKS SLURM_NPROCS")) {
    return job.tasks.is_stated || job.tasks_per_node.is_stated || job.tasks_per_gpu.is_stated ? "" : "ntasks";
  }
  const auto* option = std::ranges::find(k_slurm_options, variable, &SlurmOption::variable);
  return !variable.empty() && option != std::end(k_slurm_options) && !(job.*option->amount).is_stated ? option->name
                                                                                                      : "";
}

}  // namespace trainplan::shell
