#include "workspace/workspace.hpp"

#include <doctest/doctest.h>

#include <string>

#include "engine/reader.hpp"
#include "flags/handles.hpp"
#include "input/reading.hpp"

namespace trainplan::workspace_test {
namespace {

using testing::ScratchFolder;
using testing::words_of;

Settings fragment() {
  return {.check = {.stack = "megatron", .is_partial = true, .checks_paths = true}};
}

std::string words_in(const CheckedInput& result) {
  return result.fault.empty() ? words_of(result.input.launches.at(0)) : result.fault;
}

TEST_CASE("a workspace follows a sourced file as it appears, is edited, and is saved") {
  const ScratchFolder folder;
  const std::string script = folder.write("a.sh", "L=1\nsource sizes.sh\ntorchrun pretrain_gpt.py --num-layers $L\n");
  const std::string sizes = folder.path() + "/sizes.sh";
  Workspace workspace;
  CheckedInput result = workspace.check(script, fragment());
  const auto words_after_change = [&] {
    CHECK_FALSE(workspace.is_current(result));
    result = workspace.check(script, fragment());
    CHECK(workspace.is_current(result));
    return words_in(result);
  };
  workspace.set_unsaved(sizes, "L=2\n");
  CHECK(words_after_change() == "--num-layers 2");
  workspace.set_unsaved(sizes, "L=3\n");
  CHECK(words_after_change() == "--num-layers 3");
  folder.write("sizes.sh", "L=4\n");
  workspace.drop_unsaved(sizes);
  CHECK(words_after_change() == "--num-layers 4");
  folder.write("sizes.sh", "L=16\n");
  CHECK(words_after_change() == "--num-layers 16");
  workspace.set_unsaved(script, "torchrun pretrain_gpt.py --num-layers 5\n");
  CHECK(words_after_change() == "--num-layers 5");

  folder.write("sizes.sh", "L=128\n");
  workspace.set_unsaved(folder.path() + "/unrelated.sh", "");
  CHECK(workspace.is_current(result));
}

TEST_CASE("a workspace checks a config that was never saved, on a parent that is being edited") {
  const ScratchFolder folder;
  const std::string config = folder.path() + "/new.yaml";
  const std::string parent = folder.write("base.yaml", "stack: megatron\nnum_layers: 2\n");
  Workspace workspace;
  workspace.set_unsaved(config, "extends: base.yaml\n");
  CHECK(words_in(workspace.check(config, fragment())) == "--num-layers 2");
  workspace.set_unsaved(parent, "stack: megatron\nnum_layers: 4\n");
  CHECK(words_in(workspace.check(config, fragment())) == "--num-layers 4");
}

TEST_CASE("a workspace follows the project file, and a fault in it can be mended") {
  const ScratchFolder folder;
  const std::string path = folder.write("jobs/a.args", "--num-layers 2 --my-size 4\n");
  const Workspace workspace;
  const CheckedInput before = workspace.check(path, fragment());
  CHECK(before.launches.at(0).has(Severity::error));

  folder.write(".trainplan.yaml", "extra_flag: 1\n");
  CHECK_FALSE(workspace.is_current(before));
  const CheckedInput faulty = workspace.check(path, fragment());
  CHECK(faulty.is_project_faulty);

  folder.write(".trainplan.yaml", "extra_flags: {--my-size: int}\n");
  CHECK_FALSE(workspace.is_current(faulty));
  CHECK_FALSE(workspace.check(path, fragment()).launches.at(0).has(Severity::error));
}

TEST_CASE("a workspace counts a tokenizer again when its files change") {
  const ScratchFolder folder;
  folder.write("vocab.json", R"({"a": 0, "b": 1})");
  Settings settings = fragment();
  settings.overrides.job_flags = {"--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", folder.path()};
  const Workspace workspace;
  const auto size_in = [](const CheckedInput& result) {
    return Reader(result.launches.at(0).resolution).value_or(flag::tokenizer_size, -1).value();
  };
  CHECK(size_in(workspace.check("", settings)) == 2);
  // This one is answered from memory, and still depends on the files.
  const CheckedInput second = workspace.check("", settings);
  folder.write("added_tokens.json", R"({"c": 2})");
  CHECK_FALSE(workspace.is_current(second));
  CHECK(size_in(workspace.check("", settings)) == 3);
}

TEST_CASE("a workspace notices the checkout that appears around a script") {
  const ScratchFolder folder;
  const std::string script = folder.write("examples/a.sh", "torchrun pretrain_gpt.py --num-layers 2\n");
  const Workspace workspace;
  const CheckedInput before = workspace.check(script, {});
  CHECK(before.launches.at(0).checkouts.empty());
  folder.write("mindspeed_llm/__init__.py", "");
  CHECK_FALSE(workspace.is_current(before));
  CHECK(workspace.check(script, {}).launches.at(0).stack().name == "mindspeed-llm");
}

}  // namespace
}  // namespace trainplan::workspace_test
