#include "base/error.hpp"
#include "base/output.hpp"
#include "commands.hpp"
#include "completions.hpp"
#include "man_page.hpp"
#include "report/reference/checkout.hpp"
#include "report/reference/config_schema.hpp"
#include "report/reference/pages.hpp"
#include "workspace/workspace.hpp"

namespace trainplan::app {
namespace {

struct Document {
  std::string_view name;
  std::string (*write)();
};

constexpr Document k_documents[] = {
  {"rules", rule_reference}, {"flags", flag_reference}, {"config-schema", config_schema},
  {"man", man_page},         {"bash", bash_completion}, {"zsh", zsh_completion},
};

}  // namespace

Usage reference_usage() {
  return {
    "reference",
    "rules | flags | config-schema | man | bash | zsh | checkout DIR...",
    "Writes what is generated from the rules and the flag table: the two references as Markdown, the JSON Schema of a\n"
    "YAML config, the man page, or a shell's completions. `checkout` writes what is read from those folders, as JSON:\n"
    "each project's release and flags, and a fingerprint of the code that each rule cites.",
    {},
    R"(  source <(trainplan reference bash)
  trainplan reference config-schema > trainplan.schema.json
  trainplan reference checkout ../Megatron-LM
)"};
}

Exit run_reference(const CommandLine& line) {
  if (const Words& words = line.operands(); words.size() > 1 && words.front() == "checkout") {
    write_output("", checkout_reference({words.begin() + 1, words.end()}, *Workspace().files()));
    return Exit::clean;
  }
  for (const Document& document : k_documents) {
    if (line.operands().size() == 1 && line.operands().front() == document.name) {
      write_output("", document.write());
      return Exit::clean;
    }
  }
  throw Error("reference takes one of " + std::string(reference_usage().operands));
}

}  // namespace trainplan::app
