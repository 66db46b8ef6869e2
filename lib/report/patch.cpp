#include "report/patch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "base/encoding.hpp"
#include "base/path.hpp"
#include "base/secret_scan.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_context_lines = 3;
constexpr std::size_t k_longest_change = 500;

struct PatchLine {
  char mark;
  /// With its line feed, if it has one.
  std::string_view text;
  bool is_secret;
};

std::vector<std::string_view> lines_with_ends(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

using Lines = std::span<const std::string_view>;

/// The fewest lines to drop from each before they start alike. Fixes are short, so it does not look far.
std::pair<std::size_t, std::size_t> distance_to_agreement(Lines old, Lines fresh) {
  for (std::size_t both = 0; both <= k_longest_change; ++both) {
    for (std::size_t removed = 0; removed <= both; ++removed) {
      const std::size_t added = both - removed;
      if (removed < old.size() && added < fresh.size() && old[removed] == fresh[added]) {
        return {removed, added};
      }
    }
  }
  return {old.size(), fresh.size()};
}

std::vector<PatchLine> compared_lines(const FileChange& change) {
  // The lines of UTF-16 cannot be told by their bytes.
  const Encoding encoding = decode_text(change.before, change.path).encoding;
  const bool hides_all = encoding != Encoding::plain && encoding != Encoding::utf8_with_mark &&
                         !change.secret_lines.empty();
  std::vector<PatchLine> lines;
  const auto take = [&](char mark, Lines& from, std::size_t count) {
    for (const std::string_view text : from.first(count)) {
      lines.push_back(
        {mark, text,
         hides_all || change.secret_lines.contains(trim(text)) || without_secrets(text, TextKind::source) != text});
    }
    from = from.subspan(count);
  };
  const std::vector<std::string_view> before = lines_with_ends(change.before);
  const std::vector<std::string_view> after = lines_with_ends(change.after);
  for (Lines old = before, fresh = after; !old.empty() || !fresh.empty();) {
    const auto [removed, added] = distance_to_agreement(old, fresh);
    take('-', old, removed);
    take('+', fresh, added);
    if (!old.empty()) {
      take(' ', old, 1);
      fresh = fresh.subspan(1);
    }
  }
  return lines;
}

/// For each line, whether it is in a hunk. Empty if one that must be there is secret.
std::optional<std::vector<bool>> lines_to_show(std::span<const PatchLine> lines) {
  std::vector<bool> is_shown(lines.size());
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (lines[at].mark == ' ') {
      continue;
    }
    // git takes a hunk with no line after it for the end of the file, and one from line 1 for its start.
    if (lines[at].is_secret || (at + 1 < lines.size() && lines[at + 1].is_secret)) {
      return std::nullopt;
    }
    for (std::size_t next = at; next < lines.size() && next <= at + k_context_lines && !lines[next].is_secret; ++next) {
      is_shown[next] = true;
    }
    for (std::size_t back = 1; back <= std::min(at, k_context_lines) && !lines[at - back].is_secret; ++back) {
      is_shown[at - back] = true;
    }
  }
  return is_shown;
}

/// With C's escapes where git needs them.
std::string name_in_patch(const std::string& path) {
  std::string escaped;
  for (const char c : path) {
    const bool is_special = c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ';
    escaped += is_special ? fmt::format("\\{:03o}", c) : std::string(1, c);
  }
  return escaped != path ? '"' + escaped + '"' : contains(path, " ") ? path + '\t' : path;
}

std::string hunks_of(std::span<const PatchLine> lines, const std::vector<bool>& is_shown) {
  std::string text;
  std::size_t old_line = 1;
  std::size_t new_line = 1;
  for (std::size_t at = 0; at < lines.size();) {
    const bool is_hunk = is_shown[at];
    std::string body;
    std::size_t old_count = 0;
    std::size_t new_count = 0;
    for (; at < lines.size() && is_shown[at] == is_hunk; ++at) {
      const PatchLine& line = lines[at];
      old_count += line.mark != '+' ? 1 : 0;
      new_count += line.mark != '-' ? 1 : 0;
      body.append(1, line.mark)
        .append(line.text)
        .append(line.text.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
    }
    text += is_hunk ? fmt::format("@@ -{},{} +{},{} @@\n{}", old_line, old_count, new_line, new_count, body) : "";
    old_line += old_count;
    new_line += new_count;
  }
  return text;
}

}  // namespace

TextPatch patch_of(std::span<const FileChange> changes) {
  TextPatch patch;
  for (const FileChange& change : changes) {
    const std::string path = path_from_here(change.path);
    const std::vector<PatchLine> lines = compared_lines(change);
    if (const auto is_shown = lines_to_show(lines)) {
      patch.text += fmt::format("--- {}\n+++ {}\n{}", name_in_patch("a/" + path), name_in_patch("b/" + path),
                                hunks_of(lines, *is_shown));
    } else {
      patch.withheld.push_back(path);
    }
  }
  return patch;
}

}  // namespace trainplan
