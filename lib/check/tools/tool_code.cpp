#include "check/tools/tool_code.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "base/path.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/convert.hpp"
#include "input/python/flag_reader.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_llm_plugin_folder = "mindspeed_llm/tasks/checkpoint";

struct PluginWish {
  std::string_view flag;
  /// Empty if it is not known.
  std::optional<std::string> name;

  /// In the order in which the converter tries them.
  std::vector<std::string> file_names(Tool tool) const {
    const std::string_view role = flag.substr(2);
    if (name->empty()) {
      return {fmt::format("{}.py", role)};
    }
    std::vector<std::string> names{fmt::format("{}_{}.py", role, *name), *name + ".py"};
    if (tool == Tool::megatron_converter && is_one_of(*name, "megatron mcore")) {
      names.push_back(fmt::format("{}_{}.py", role, *name == "mcore" ? "core" : "legacy"));
    }
    return names;
  }
};

/// The converter first reads its own flags, to learn which modules add the rest.
std::vector<PluginWish> plugins_wished_by(const Launch& call, Tool tool) {
  if (tool != Tool::megatron_converter && tool != Tool::llm_converter) {
    return {};
  }
  ToolParser parser;
  for (const std::string_view spelling : {"--loader", "--saver", "--load-model-type"}) {
    parser.add({.spec = {.kind = Kind::Text, .spelling = spelling}});
  }
  const ToolArguments arguments = parse_tool_arguments(call.argv, parser);
  const auto name_from = [&](std::string_view spelling) -> std::optional<std::string> {
    const auto* given = arguments.find(spelling);
    if (given == nullptr ? arguments.unseen || call.has_lost_flags : given->value.is_unknown()) {
      return std::nullopt;
    }
    return given == nullptr ? "megatron" : std::string(given->value.text());
  };
  if (tool == Tool::llm_converter && arguments.find("--load-model-type") != nullptr) {
    // The parser reports any other value.
    const auto type = name_from("--load-model-type");
    return {{"--loader", type == "hf" || type == "mg" ? type : std::nullopt}, {"--saver", ""}};
  }
  return {{"--loader", name_from("--loader")}, {"--saver", name_from("--saver")}};
}

const ToolFile* stock_plugin(const PluginWish& wish, Tool tool, const Stack& release) {
  const std::string_view folder = tool == Tool::llm_converter ? k_llm_plugin_folder : "tools/checkpoint";
  for (const std::string& name : wish.file_names(tool)) {
    const ToolFile* file = tool_file(fmt::format("{}/{}", folder, name), release);
    if (file != nullptr && file->path != script_of(tool, release)) {
      return file;
    }
  }
  return nullptr;
}

/// A tool's script, or a loader or saver, as it lies in a checkout.
struct SeenFile {
  const python::DeclaredFlags* flags = nullptr;
  std::string_view text;

  bool abbreviates() const { return !contains(text, "allow_abbrev=False"); }
  bool reads_known_flags_only() const {
    return contains(text, ".parse_known_args(") && !contains(text, ".parse_args(");
  }
  bool ignores_unknown() const { return reads_known_flags_only() && contains(text, ", _ = parser.parse_known_args("); }
};

bool is_declared_alike(const python::DeclaredFlag& declared, const ToolFlag& flag) {
  const FlagSpec& stock = flag.spec;
  FlagSpec own = stock;
  own.default_text = declared.default_text ? declared.default_text->c_str() : stock.default_text;
  const bool has_same_default = default_value(own) == default_value(stock) ||
                                (stock.is_list() && !default_value(own).is_truthy());
  return (declared.has_own_type || flag.may_lack_value || declared.kind == stock.kind) &&
         (declared.has_unread_choices || declared.choices == stock.choices) && has_same_default;
}

bool is_stock_file(const SeenFile& seen, const ToolFile& file, const Stack& release) {
  const std::vector<const ToolFlag*> stock = flags_in(file, release);
  std::size_t shared = 0;
  std::size_t required = 0;
  for (const ToolFlag* flag : stock) {
    const python::DeclaredFlag* declared = seen.flags->find(flag->spec.spelling);
    // The trainer's package may be out of view.
    if (declared == nullptr ? flag->spec.group.empty() : !is_declared_alike(*declared, *flag)) {
      return false;
    }
    shared += declared != nullptr ? 1 : 0;
    required += flag->is_required ? 1 : 0;
  }
  constexpr std::string_view k_required = "required=True";
  const std::size_t required_bytes = seen.text.size() - replace_all(seen.text, k_required, "").size();
  return shared == seen.flags->by_spelling.size() && required_bytes == required * k_required.size() &&
         seen.ignores_unknown() == file.ignores_unknown;
}

class ToolCodeSearch {
public:
  ToolCodeSearch(const Launch& call, const CheckOptions& options)
      : m_call(call),
        m_options(options),
        m_tool(*tool_named(file_name_of(trim(call.entry->text)))),
        m_code(options.library->code_for(clues_in(call, options.sources), *options.files)),
        m_wishes(plugins_wished_by(call, m_tool)) {}

  std::vector<ToolCode> run() {
    const StackSet stated = stated_releases();
    if (m_code.entry == nullptr) {
      return stock_code(stated != 0 ? stated : of_checkouts(releases_by_path()), stated != 0);
    }
    const auto* output = m_code.entry->flags.find(m_tool == Tool::preprocessor ? "--output-prefix" : "--save-dir");
    if (output == nullptr) {
      return {};
    }
    m_script = {&m_code.entry->flags, text_of(output->file)};
    for (const PluginWish& wish : m_wishes) {
      m_plugins.push_back(wish.name ? find_plugin(wish, folder_of(output->file)) : SeenFile());
    }
    StackSet alike = 0;
    for (const Stack& release : all_stacks()) {
      alike |= release.is(releases_with(m_tool)) && is_stock(release) ? release.bit : 0;
    }
    if (alike == 0) {
      return {fork_code(stated)};
    }
    return stock_code(of_checkouts((alike & stated) != 0 ? alike & stated : alike), stated != 0);
  }

private:
  /// A stack has the tools of the projects under it too, though MindSpeed-LLM keeps none in `tools/`.
  StackSet stated_releases() const {
    const std::string& label = m_options.stack.empty() ? m_options.default_stack : m_options.stack;
    if (label.empty()) {
      return 0;
    }
    const Stack& named = stack_named(label);
    StackSet releases = 0;
    for (const Stack& stack : all_stacks()) {
      releases |= stack.is(contains(label, "@") ? named.bit : releases_of(named)) ? stack.bit | stacks_under(stack) : 0;
    }
    releases &= releases_with(m_tool);
    return (releases & k_llm) != 0 && !is_in_tools_folder() ? releases & k_llm : releases;
  }

  bool is_in_tools_folder() const { return contains(m_call.entry->text, "tools/"); }

  /// Only MindSpeed-LLM's forerunner kept a preprocessor with templates in `tools/`.
  StackSet releases_by_path() const {
    const bool is_not_llms = m_tool == Tool::preprocessor && is_in_tools_folder() &&
                             std::ranges::find(m_call.argv, "--prompt-type", spelling_in) == m_call.argv.end();
    return releases_with(m_tool) & (is_not_llms ? ~k_llm : k_all_stacks);
  }

  StackSet of_checkouts(StackSet releases) const {
    StackSet seen = 0;
    for (const Checkout* checkout : m_code.checkouts) {
      seen |= checkout != nullptr && !checkout->lineage.is_out_of_range() ? checkout->lineage.releases : 0;
    }
    // A script that was not found is not the checkout's, unless that is whole and unchanged.
    const auto is_stock_checkout = [](const Checkout* checkout) {
      return checkout == nullptr || checkout->lineage.kind == Lineage::Kind::stock;
    };
    const bool does_count = m_code.entry != nullptr ||
                            (m_tool != Tool::preprocessor && std::ranges::all_of(m_code.checkouts, is_stock_checkout));
    return does_count && (releases & seen) != 0 ? releases & seen : releases;
  }

  std::vector<const Stack*> in_order(StackSet releases) const {
    std::vector<const Stack*> order;
    for (const Stack& release : all_stacks()) {
      if (release.is(releases)) {
        order.push_back(&release);
      }
    }
    std::ranges::sort(order, std::greater(), [&](const Stack* release) {
      return std::tuple(release->is(is_in_tools_folder() ? k_megatron : k_llm), release->is(k_default_releases),
                        release->bit);
    });
    return order;
  }

  std::vector<ToolCode> stock_code(StackSet releases, bool is_stated) const {
    std::vector<ToolCode> found;
    for (const Stack* release : in_order(releases)) {
      const ToolFile& script = *tool_file(script_of(m_tool, *release), *release);
      const std::string& entry = m_call.entry->text;
      const bool is_stock_path = entry.ends_with(script.path) || !contains(entry, "/");
      ToolCode& code = found.emplace_back(
        ToolCode{.tool = m_tool,
                 .release = release,
                 .parser = {.abbreviates = script.abbreviates, .ignores_unknown = script.ignores_unknown},
                 .checkouts = &m_code,
                 .is_in_view = m_code.entry != nullptr,
                 .is_stated = is_stated,
                 .is_sure = m_code.entry != nullptr ? m_code.entry->flags.is_complete && !m_code.entry->flags.is_open
                                                    : is_stated && is_stock_path});
      add_stock_flags(script, code);
      for (const PluginWish& wish : m_wishes) {
        add_stock_plugin(wish, code);
      }
    }
    return found;
  }

  static void add_stock_flags(const ToolFile& file, ToolCode& code) {
    for (const ToolFlag* flag : flags_in(file, *code.release)) {
      code.parser.add(*flag);
    }
  }

  void add_stock_plugin(const PluginWish& wish, ToolCode& code) const {
    if (const ToolFile* file = wish.name ? stock_plugin(wish, m_tool, *code.release) : nullptr) {
      add_stock_flags(*file, code);
      return;
    }
    code.parser.is_open = true;
    if (wish.name && !code.missing_plugin) {
      code.missing_plugin = {wish.flag, *wish.name};
      for (const Stack& other : all_stacks()) {
        code.missing_plugin->elsewhere |= stock_plugin(wish, m_tool, other) != nullptr ? other.bit : 0;
      }
    }
  }

  std::string_view text_of(const std::string& path) const {
    const python::Module* module = m_options.library->modules().at(*m_options.files, path);
    return module != nullptr ? module->text() : "";
  }

  SeenFile find_plugin(const PluginWish& wish, const std::string& home) {
    for (const std::string_view folder : {std::string_view("."), k_llm_plugin_folder, {"modellink/tasks/checkpoint"}}) {
      for (const std::string& name : wish.file_names(m_tool)) {
        const std::string path = tidy_path(fmt::format("{}/{}/{}", home, folder, name));
        if (contains(name, "/") || !m_options.files->is_regular_file(path)) {
          continue;
        }
        python::FlagReader reader({*m_options.files, m_options.library->modules(), {folder_of(path)}});
        if (const python::Module* module = reader.module_at(path)) {
          // The rest of the module runs the trainer's parser, whose flags are not the converter's.
          reader.read(*module, "add_arguments");
          m_plugin_flags.push_back(std::make_shared<const python::DeclaredFlags>(reader.finish()));
          return {m_plugin_flags.back().get(), module->text()};
        }
      }
    }
    return {};
  }

  bool is_stock(const Stack& release) const {
    for (std::size_t index = 0; index < m_wishes.size(); ++index) {
      const ToolFile* stock = m_wishes[index].name ? stock_plugin(m_wishes[index], m_tool, release) : nullptr;
      const SeenFile& seen = m_plugins[index];
      if (seen.flags == nullptr ? stock != nullptr : stock == nullptr || !is_stock_file(seen, *stock, release)) {
        return false;
      }
    }
    return is_stock_file(m_script, *tool_file(script_of(m_tool, release), release), release);
  }

  ToolCode fork_code(StackSet stated) const {
    StackSet releases = releases_with(m_tool);
    if (m_tool == Tool::preprocessor) {
      releases &= m_script.flags->find("--prompt-type") != nullptr    ? k_llm
                  : m_script.flags->find("--handler-name") != nullptr ? k_mindspeed
                                                                      : k_megatron;
    }
    ToolCode code = stock_code(of_checkouts((releases & stated) != 0 ? releases & stated : releases), stated != 0)
                      .front();
    const ToolParser stock = std::exchange(
      code.parser, {.abbreviates = m_script.abbreviates(), .ignores_unknown = m_script.ignores_unknown()});
    code.is_fork = true;
    code.plugin_flags = m_plugin_flags;
    code.missing_plugin.reset();
    code.is_sure &= m_script.reads_known_flags_only() == m_script.ignores_unknown();
    add_declared_flags(m_script, stock, code);
    for (const SeenFile& plugin : m_plugins) {
      add_declared_flags(plugin, stock, code);
    }
    // The script may take these over from a package that is out of view, in a way that does not show.
    code.parser.is_open |= contains(m_script.text, "_add_tokenizer_args") &&
                           code.parser.find("--tokenizer-type") == nullptr;
    return code;
  }

  static void add_declared_flags(const SeenFile& file, const ToolParser& stock, ToolCode& code) {
    code.parser.is_open |= file.flags == nullptr || file.flags->is_open;
    if (file.flags == nullptr) {
      return;
    }
    code.is_sure &= file.flags->is_complete;
    for (const auto& [spelling, declared] : file.flags->by_spelling) {
      if (declared.only_widens) {
        continue;
      }
      const ToolFlag* usual = stock.find(spelling);
      const char* if_absent = declared.kind == Kind::On ? "false" : declared.kind == Kind::Off ? "true" : nullptr;
      const char* default_text = declared.default_text ? declared.default_text->c_str() : if_absent;
      code.parser.add(
        {.spec = {.kind = usual != nullptr && usual->may_lack_value ? usual->spec.kind : declared.kind,
                  .spelling = spelling,
                  .default_text = default_text,
                  .choices = declared.choices,
                  .may_repeat = declared.may_repeat},
         .may_lack_value = usual == nullptr || usual->may_lack_value,
         .has_known_default = default_text != nullptr || (usual != nullptr && usual->spec.default_text == nullptr)});
    }
  }

  const Launch& m_call;
  const CheckOptions& m_options;
  Tool m_tool;
  const Code& m_code;
  std::vector<PluginWish> m_wishes;
  SeenFile m_script;
  /// One for each wish, if the script is in view.
  std::vector<SeenFile> m_plugins;
  std::vector<std::shared_ptr<const python::DeclaredFlags>> m_plugin_flags;
};

}  // namespace

std::vector<ToolCode> possible_code_of(const Launch& call, const CheckOptions& options) {
  return ToolCodeSearch(call, options).run();
}

}  // namespace trainplan
