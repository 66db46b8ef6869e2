#include "base/edits.hpp"

#include <algorithm>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/encoding.hpp"

namespace trainplan {
namespace {

/// Counted from the end, because the text lacks the byte order marks at the start.
std::size_t saved_offset(const SourceFile& file, std::size_t offset) {
  return file.bytes().size() - encode_like(std::string_view(file.text).substr(offset), file.bytes()).size();
}

}  // namespace

FileEdit in_saved_file(const TextEdit& edit) {
  const SourceFile& file = *edit.where.file;
  const Location end = file.span(edit.where.end(), 0);
  return {file.path,
          saved_offset(file, edit.where.offset),
          saved_offset(file, end.offset),
          edit.text,
          edit.where.line(),
          edit.where.column(),
          end.line(),
          end.column()};
}

bool put_in_order(std::vector<TextEdit>& edits) {
  std::ranges::stable_sort(edits, {}, [](const TextEdit& edit) {
    return std::tuple(std::string_view(edit.where.file->path), edit.where.offset, edit.where.length);
  });
  std::vector<TextEdit> joined;
  for (const TextEdit& edit : edits) {
    TextEdit* last = joined.empty() || joined.back().where.file->path != edit.where.file->path ? nullptr
                                                                                               : &joined.back();
    if (last == nullptr || last->where.end() < edit.where.offset) {
      joined.push_back(edit);
    } else if (last->where.end() == edit.where.offset || (last->text.empty() && edit.text.empty())) {
      last->where = last->where.file->span(last->where.offset,
                                           std::max(last->where.end(), edit.where.end()) - last->where.offset);
      last->text += edit.text;
    } else {
      return false;
    }
  }
  edits = std::move(joined);
  return true;
}

std::string edited_bytes(const SourceFile& file, std::span<const TextEdit> edits) {
  const std::string& saved = file.bytes();
  std::string bytes;
  std::size_t done = 0;
  for (const TextEdit& edit : edits) {
    if (edit.where.file->path == file.path) {
      const FileEdit placed = in_saved_file(edit);
      bytes.append(saved, done, placed.start - done).append(encode_like(edit.text, saved));
      done = placed.end;
    }
  }
  return bytes.append(saved, done);
}

}  // namespace trainplan
