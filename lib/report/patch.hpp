#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

namespace trainplan {

/// A file's bytes as they were read, and as they are to be.
struct FileChange {
  std::string path;
  std::string before;
  std::string after;
  /// The lines of either that show a secret, without the blanks at their ends.
  std::set<std::string, std::less<>> secret_lines;
};

struct TextPatch {
  std::string text;
  /// The files that it leaves out, because it could not change them without showing a secret.
  std::vector<std::string> withheld;
};

/// A unified diff for `git apply` and `patch -p1`, with paths from the working folder. Context stops short of a secret.
TextPatch patch_of(std::span<const FileChange> changes);

}  // namespace trainplan
