#include "report/init/formats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "base/unicode.hpp"
#include "flags/handles.hpp"
#include "flags/keys.hpp"
#include "report/common/numbers.hpp"

namespace trainplan {
namespace {

using init::Draft;

constexpr std::size_t k_comment_columns = 118;

struct PartName {
  std::string_view key;
  std::string_view variable;
  std::string_view comment;
};

/// Indexed by init::Part.
constexpr PartName k_part_names[] = {
  {"model", "MODEL_ARGS", "from config.json"},
  {"experts", "MOE_ARGS", "from config.json, but for the balancing and the dispatcher"},
  {"layout", "PARALLEL_ARGS", "the fastest that was estimated to fit"},
  {"kernels", "OPTIMIZE_ARGS", ""},
  {"training", "TRAIN_ARGS", "a starting point"},
  {"data", "DATA_ARGS", ""},
  {"checkpoints", "CKPT_ARGS", ""},
  {"other", "OTHER_ARGS", ""},
};

struct ScriptVariable {
  Flag flag;
  std::string_view name;
};

/// What upstream's scripts set at their top.
constexpr ScriptVariable k_script_variables[] = {
  {flag::pretrained_checkpoint, "CKPT_LOAD_DIR"},
  {flag::save, "CKPT_SAVE_DIR"},
  {flag::data_path, "DATA_PATH"},
  {flag::tokenizer_name_or_path, "TOKENIZER_PATH"},
  {flag::tokenizer_model, "TOKENIZER_MODEL"},
  {flag::tensor_model_parallel_size, "TP"},
  {flag::pipeline_model_parallel_size, "PP"},
  {flag::expert_model_parallel_size, "EP"},
  {flag::context_parallel_size, "CP"},
  {flag::micro_batch_size, "MBS"},
  {flag::global_batch_size, "GBS"},
  {flag::seq_length, "SEQ_LEN"},
};

/// A path may hold a line break, which must not end the comment.
std::string comment_line(std::string_view text) {
  return text.empty() ? "#\n" : "# " + printable(text) + "\n";
}

std::string comment_paragraph(std::string_view text) {
  std::string out;
  std::string line;
  for (const std::string_view word : split_words(text)) {
    if (!line.empty() && line.size() + 1 + word.size() > k_comment_columns) {
      out += comment_line(line);
      line.clear();
    }
    line.append(line.empty() ? "" : " ").append(word);
  }
  return out + comment_line(line);
}

std::string conversion_comment(const init::Starter& starter, const init::Request& request) {
  if (!starter.converter) {
    const bool is_distributed = starter.draft.find(flag::ckpt_format) == nullptr;
    std::string text = is_distributed
                         ? "Convert the weights first, to a torch_dist checkpoint, which loads on any layout. "
                           "Megatron Bridge writes one."
                         : "Convert the weights first. This release has no converter for this model and layout.";
    if (is_distributed && !request.needs_converter && init::converter_for(*request.stack, *request.model)) {
      text +=
        " `init --format shell` keeps to the layouts that this release's own converter writes, and gives its command.";
    }
    return comment_paragraph(text);
  }
  std::string out = comment_line("Convert the weights first, and again whenever the layout changes:");
  out += comment_line(fmt::format("  python {} \\", starter.converter->program()));
  const std::vector<edit::Setting> arguments = starter.converter->arguments(starter.draft, *request.model);
  for (const edit::Setting& argument : arguments) {
    out += comment_line("      " + edit::as_typed(argument) + (&argument == &arguments.back() ? "" : " \\"));
  }
  return out;
}

std::string header_comment(const init::Starter& starter, const init::Request& request) {
  const Stack& stack = *request.stack;
  const fit::Figures& figures = starter.figures;
  const std::string chip = request.device.name.empty() ? gibibytes(request.device.memory_bytes) : request.device.name;
  std::string out = comment_paragraph(fmt::format(
    "A {} model on {} {} and {} x {}, written by `trainplan init`. The fullest device needs an estimated {} of {}. "
    "After any change, check it again:",
    request.model->family->title, stack.title, stack.version, starter.nodes * starter.devices_per_node, chip,
    gibibytes(figures.memory.peak_bytes), gibibytes(figures.budget.usable_bytes())));
  out += comment_line(fmt::format("  trainplan check --stack {} --model-config {} FILE", stack.label(),
                                  shell_quote(request.model->path)));
  for (const std::string& trait : starter.left_out) {
    out += comment_line("") + comment_paragraph("This differs from the model: " + trait + ".");
  }
  if (stack.is(k_mindspeed)) {
    out += comment_line("") + comment_line("pretrain_gpt.py must import mindspeed.megatron_adaptor right after torch.");
  }
  return request.is_from_scratch ? out : out + comment_line("") + conversion_comment(starter, request);
}

std::string with_comment(std::string text, std::string_view comment) {
  return text.append(comment.empty() ? "" : "  # ").append(comment).append("\n");
}

std::string yaml_scalar(std::string_view text, bool is_in_list) {
  constexpr std::string_view k_plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./+-,";
  const bool is_word = is_one_of(to_lower(text), "null true false yes no on off y n -");
  if (!text.empty() && text.find_first_not_of(k_plain) == std::string_view::npos && !is_word && text.front() != ',' &&
      !(is_in_list && contains(text, ","))) {
    return std::string(text);
  }
  std::string out = "\"";
  for (const char c : text) {
    // A config expands variables, and `$$` is the sign itself.
    out += c == '"' || c == '\\'                  ? std::string{'\\', c}
           : c == '$'                             ? "$$"
           : static_cast<unsigned char>(c) < 0x20 ? fmt::format("\\x{:02x}", static_cast<int>(c))
                                                  : std::string{c};
  }
  return out + "\"";
}

std::string yaml_value(const edit::Setting& setting) {
  std::vector<std::string> items;
  items.reserve(setting.values.size());
  for (const std::string& value : setting.values) {
    items.push_back(yaml_scalar(value, setting.values.size() > 1));
  }
  return items.empty() ? "true" : items.size() == 1 ? items.front() : "[" + join(items, ", ") + "]";
}

/// Calls `write` with each part that has flags, and its lines.
template <typename Write>
void for_each_part(const Draft& draft, const Write& write) {
  for (auto first = draft.lines().begin(); first != draft.lines().end();) {
    const auto end = std::ranges::upper_bound(draft.lines(), first->part, {}, &Draft::Line::part);
    write(k_part_names[static_cast<std::size_t>(first->part)], std::span(first, end));
    first = end;
  }
}

/// The variable that holds the line's value, or nothing. The job resumes from where it saves.
std::string_view variable_for(const Draft& draft, const Draft::Line& line) {
  const Draft::Line* saved = draft.find(flag::save);
  const bool is_resume = line.flag == flag::load && saved->setting.values == line.setting.values;
  const auto* found = std::ranges::find(k_script_variables, is_resume ? flag::save : line.flag, &ScriptVariable::flag);
  return found == std::end(k_script_variables) || line.setting.values.size() != 1 ? "" : found->name;
}

std::string cluster_variables(const init::Starter& starter, std::string_view devices) {
  const bool is_alone = starter.nodes == 1;
  return fmt::format("{}={}\nNNODES={}\nNODE_RANK={}\nMASTER_ADDR={}\nMASTER_PORT=6000\n", devices,
                     starter.devices_per_node, starter.nodes,
                     is_alone ? "0" : "${NODE_RANK:?the number of this node, from 0}",
                     is_alone ? "localhost" : "${MASTER_ADDR:?the address of node 0}");
}

}  // namespace

std::string starter_as_yaml(const init::Starter& starter, const init::Request& request) {
  std::string out = header_comment(starter, request);
  out += fmt::format("stack: {}\ncluster: {{nodes: {}, devices_per_node: {}}}\n", request.stack->label(), starter.nodes,
                     starter.devices_per_node);
  out += starter.env.empty() ? "" : "env:\n";
  for (const auto& [name, value] : starter.env) {
    out += fmt::format("  {}: {}\n", name, yaml_scalar(value, false));
  }
  out += "args:\n";
  for_each_part(starter.draft, [&](const PartName& part, std::span<const Draft::Line> lines) {
    out += with_comment(fmt::format("  {}:", part.key), part.comment);
    for (const Draft::Line& line : lines) {
      out += with_comment(fmt::format("    {}: {}", key_for_spelling(line.setting.spelling), yaml_value(line.setting)),
                          line.comment);
    }
  });
  return out;
}

std::string starter_as_shell(const init::Starter& starter, const init::Request& request) {
  const Draft& draft = starter.draft;
  const std::string_view devices = request.stack->is(k_ascend) ? "NPUS_PER_NODE" : "GPUS_PER_NODE";
  std::string out = "#!/bin/bash\n" + header_comment(starter, request) + "\n";
  for (const auto& [name, value] : starter.env) {
    out += fmt::format("export {}={}\n", name, shell_quote(value));
  }
  out += (starter.env.empty() ? "" : "\n") + cluster_variables(starter, devices) + "\n";
  for (const auto& [flag, name] : k_script_variables) {
    if (const Draft::Line* line = draft.find(flag); line != nullptr && !variable_for(draft, *line).empty()) {
      out += with_comment(fmt::format("{}={}", name, shell_quote(line->setting.values.front())), line->comment);
    }
  }
  out += fmt::format(R"(
DISTRIBUTED_ARGS=(
    --nproc_per_node "${}"
    --nnodes "$NNODES"
    --node_rank "$NODE_RANK"
    --master_addr "$MASTER_ADDR"
    --master_port "$MASTER_PORT"
)
)",
                     devices);
  std::string command = "torchrun \"${DISTRIBUTED_ARGS[@]}\" pretrain_gpt.py";
  for_each_part(draft, [&](const PartName& part, std::span<const Draft::Line> lines) {
    out += "\n" + with_comment(fmt::format("{}=(", part.variable), part.comment);
    for (const Draft::Line& line : lines) {
      const std::string_view variable = variable_for(draft, line);
      out += variable.empty() ? with_comment("    " + edit::as_typed(line.setting), line.comment)
                              : fmt::format("    {} \"${}\"\n", line.setting.spelling, variable);
    }
    out += ")\n";
    command += fmt::format(" \\\n    \"${{{}[@]}}\"", part.variable);
  });
  return out + "\n" + command + "\n";
}

}  // namespace trainplan
