#include "mending.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/output.hpp"
#include "terminal.hpp"

namespace trainplan::app {

bool hand_over(const Mender& mender, const CommandLine& line, const std::string& piped) {
  std::ranges::for_each(mender.refusals(), complain);
  const std::vector<FileChange> changes = mender.changes();
  if (line.has("diff")) {
    const TextPatch patch = patch_of(changes);
    write_output(line.text("output"), patch.text);
    for (const std::string& path : patch.withheld) {
      complain("the patch leaves out " + path + ", where it would show a secret; run without --diff to edit that file");
    }
    return patch.withheld.empty();
  }
  if (piped.empty()) {
    save(changes);
  } else {
    write_output("", mender.workspace().read(piped, limits::k_file_bytes));
  }
  return true;
}

std::string take_standard_input(const CommandLine& line, Workspace& workspace) {
  const Words& paths = line.operands();
  const bool is_named = line.has("stdin-filename");
  if (is_named && (line.text("stdin-filename").empty() || (!paths.empty() && paths != Words{"-"}))) {
    throw Error("--stdin-filename takes the name of the text on standard input, and no other path goes with it");
  }
  const bool mends = line.has("fix") || line.has("diff") || line.has("apply");
  if (!is_named && !(mends && std::ranges::count(paths, "-") > 0)) {
    return {};
  }
  const std::string name = is_named ? line.text("stdin-filename") : "-";
  workspace.set_unsaved(name, read_file("-", limits::k_file_bytes, Pipes::allowed));
  return name;
}

}  // namespace trainplan::app
