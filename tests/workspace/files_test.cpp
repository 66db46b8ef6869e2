#include <doctest/doctest.h>

#include <filesystem>
#include <memory>
#include <string>

#include "base/dependencies.hpp"
#include "base/error.hpp"
#include "base/overlay.hpp"
#include "input/reading.hpp"
#include "input/request.hpp"
#include "workspace/disk.hpp"

namespace trainplan::files_test {
namespace {

using testing::ScratchFolder;
using testing::words_of;

TEST_CASE("unsaved text shows through every path to its file") {
  const ScratchFolder folder;
  const std::string path = folder.write("a.sh", "saved");
  const std::string other = folder.write("sub/b.sh", "other");
  std::filesystem::create_symlink(path, folder.path() + "/link.sh");
  const Overlay files(std::make_shared<Disk>(), {{path, "unsaved"}, {folder.path() + "/new.sh", "new"}});
  CHECK(files.read(path) == "unsaved");
  CHECK(files.read(folder.path() + "/sub/../a.sh") == "unsaved");
  CHECK(files.read(folder.path() + "/link.sh") == "unsaved");
  CHECK(files.read(other) == "other");
  CHECK(files.is_regular_file(folder.path() + "/new.sh"));
  CHECK_FALSE(files.status(folder.path() + "/absent.sh").exists());
  CHECK_THROWS_WITH_AS(files.read(path, 6), doctest::Contains("larger than the limit"), Error);
}

TEST_CASE("a file that was missing is a dependency too") {
  const ScratchFolder folder;
  const auto disk = std::make_shared<Disk>();
  const RecordingFiles files(disk);
  CHECK_THROWS_AS(files.read(folder.path() + "/late.sh"), Error);
  CHECK(is_current(files.dependencies(), *disk));
  folder.write("late.sh", "");
  CHECK_FALSE(is_current(files.dependencies(), *disk));
}

TEST_CASE("a remembered result lasts until its file changes") {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "one");
  const auto content = +[](const Files& files, const std::string& name) { return files.read(name); };
  const auto disk = std::make_shared<Disk>();
  const auto first = remembered(content, *disk, path);
  const RecordingFiles recording(disk);
  CHECK(remembered(content, recording, path) == first);
  CHECK(recording.dependencies().contains(path));
  CHECK(*remembered(content, Overlay(disk, {{path, "two"}}), path) == "two");
  folder.write("a", "three");
  CHECK(*remembered(content, *disk, path) == "three");
}

TEST_CASE("an input is read again with edited bytes, and the same overrides") {
  const ScratchFolder folder;
  const std::string sizes = folder.write("sizes.sh", "L=2\n");
  const std::string script = "source " + sizes + "\ntorchrun pretrain_gpt.py --num-layers $L";
  const LaunchOrigin origin{std::make_shared<ReadRequest>(
    ReadRequest{"-", script, {.files = std::make_shared<Disk>()}, {.job_flags = {"--bf16"}}})};
  const auto words_with = [&](const FileTexts& edited) {
    const auto input = origin.read_again(edited);
    return input ? words_of(input->launches.at(origin.index)) : "none";
  };
  CHECK(words_with({}) == "--num-layers 2 --bf16");
  CHECK(words_with({{sizes, "L=4\n"}}) == "--num-layers 4 --bf16");
  CHECK(words_with({{sizes, "L=4\n"}, {"-", script + " --swiglu"}}) == "--num-layers 4 --swiglu --bf16");
  CHECK(words_with({{"-", "echo nothing"}}) == "none");
}

}  // namespace
}  // namespace trainplan::files_test
