#include "input/shell/library.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/ascii.hpp"
#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "flags/tools.hpp"
#include "input/checkout/search.hpp"
#include "input/script_encoding.hpp"
#include "input/shell/launch/launcher.hpp"

namespace trainplan::shell {
namespace {

/// Looking for a file costs about as much time as copying this much text.
constexpr std::size_t k_lookup_bytes = 4096;

Text with_plain_line_ends(const Text& text, Budget& budget) {
  Text mended;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.bytes().find('\r', begin), text.size());
    const std::size_t next = std::min(text.bytes().find_first_not_of('\r', end), text.size());
    budget.spend(Budget::k_node_bytes);
    mended.append(text, begin, end);
    if (end < text.size() && is_lone_line_end(text.bytes(), end)) {
      mended.append(std::string(next - end, '\n'), text.place(end, next));
    }
    begin = next;
  }
  return mended;
}

/// At the edge of a quoted string or a pattern it is likely meant, as in a progress bar.
bool is_meant_return(std::string_view code, std::size_t at) {
  const std::string_view before = code.substr(0, at);
  return before.ends_with(" '") || before.ends_with(" \"") ||
         (!before.ends_with('\\') && code.substr(at + 1, 1).find_first_of("'\"/}") == 0);
}

Location first_carriage_return_in(const Script& script) {
  const std::string_view code = script.code.bytes();
  const std::size_t first_line_end = code.find('\n');
  for (auto at = code.find('\r'); at != std::string_view::npos;
       at = code.find('\r', code.find_first_not_of('\r', at))) {
    const auto comment = std::ranges::upper_bound(script.comments, at, {}, &Span::end);
    const bool is_in_comment = comment != script.comments.end() && comment->begin < at;
    if (is_lone_line_end(code, at) ? (is_in_comment ? at + 1 < code.size() : !is_meant_return(code, at))
                                   : !is_in_comment || (code.starts_with("#!") && at < first_line_end)) {
      return script.place({at, at + 1});
    }
  }
  return {};
}

/// Whether it is a shell script that starts training or a tool, starts other scripts or runs its arguments.
bool may_lead_to_launch(std::string_view text) {
  const std::string_view first_line = text.substr(0, text.find('\n'));
  return (!first_line.starts_with("#!") || contains(first_line, "sh")) &&
         (has_trace_of_training(text) || mentions_tool(text) || contains(text, ".sh") || contains(text, "$@") ||
          contains(text, "$*"));
}

}  // namespace

bool is_lone_line_end(std::string_view code, std::size_t at) {
  const std::size_t next = code.find_first_not_of('\r', at);
  return next == std::string_view::npos || code[next] != '\n';
}

Library::Library(const Code& code, const Files& files, Sources& sources, Budget& budget, Mending mending)
    : m_files(files), m_sources(sources), m_budget(budget), m_mending(mending), m_elsewhere(code.elsewhere) {
  add(code.file, code.text);
}

const Script& Library::parse(const SourceFile& file, Text code) {
  m_budget.spend(2 * code.size() + file.line_starts.size() * sizeof(file.line_starts[0]));
  Script& script = m_scripts.emplace_back(std::move(code));
  script.file = &file;
  script.has_wide_text = !is_ascii(script.code.bytes());
  parse_script(script, m_budget);
  return script;
}

const Script& Library::add(const SourceFile& file, Text code) {
  constexpr int k_most_retypings = 16;
  if (m_mending.line_ends) {
    code = with_plain_line_ends(code, m_budget);
  }
  // Retyping can change how the rest parses, and so bring more to light.
  for (int retypings = 0;; ++retypings) {
    const Script& script = parse(file, std::move(code));
    const std::vector<PastedSyntax> pasted = find_pasted_syntax(script);
    m_pasted_syntax.insert(m_pasted_syntax.end(), pasted.begin(), pasted.end());
    if (pasted.empty() || !m_mending.pasted_syntax || retypings == k_most_retypings) {
      return script;
    }
    code = retyped_code(script, pasted);
    m_scripts.pop_back();
  }
}

Library::Sourced Library::load(const std::string& path, Use use) {
  DecodedText decoded;
  try {
    decoded = decode_text(m_files.read(path), path);
  } catch (const Error& error) {
    if (use == Use::sourced && m_files.status(path).size_bytes > limits::k_file_bytes) {
      m_budget.refuse(
        fmt::format("it sources a file that is larger than the limit of {}", format_bytes(limits::k_file_bytes)));
    }
    const std::string_view message = error.what();
    std::string fault(message.substr(message.rfind(": ") + 2));
    fault.front() = to_lower(fault.front());
    return {.fault = std::move(fault), .is_there = true};
  }
  if (decoded.encoding == Encoding::binary) {
    m_budget.spend(limits::k_file_bytes);
    return {.fault = "it is a binary file", .is_there = true};
  }
  if (use == Use::started && !may_lead_to_launch(decoded.text)) {
    m_budget.spend(decoded.text.size());
    return {.is_there = true};
  }
  const Encoding encoding = decoded.encoding;
  const SourceFile& file = m_sources.add(tidy_path(path), std::move(decoded));
  if (auto fault = script_encoding_fault(file, encoding)) {
    m_encoding_faults.push_back(std::move(*fault));
  }
  return {.script = &add(file, Text::verbatim(file.span(0, file.text.size()))), .is_there = true};
}

Location Library::first_carriage_return() const {
  for (const Script& script : m_scripts) {
    if (const Location found = first_carriage_return_in(script)) {
      return found;
    }
  }
  return {};
}

bool Library::has_wide_text() const {
  return std::ranges::any_of(m_scripts, &Script::has_wide_text);
}

std::string Library::locate(const std::string& path) {
  const auto exists = [&](const std::string& candidate) {
    m_budget.spend(k_lookup_bytes + candidate.size());
    // Anything but a folder, so that what cannot be read is found and explained.
    const FileStatus file = m_files.status(candidate);
    return file.exists() && file.kind != FileStatus::Kind::folder &&
           !is_one_of(absolute_path(candidate).substr(0, 5), "/proc /sys/ /dev/");
  };
  std::string folder = folder_of(main().file->path);
  // A path made from $0 starts where trainplan was started.
  if ((path.starts_with('/') || path.starts_with(folder + "/")) && exists(path)) {
    return path;
  }
  for (; !path.starts_with('/'); folder += "/..") {
    if (std::string candidate = std::string(folder).append("/").append(path); exists(candidate)) {
      return candidate;
    }
    if (checkout::is_top_of_checkout(m_files, absolute_path(folder))) {
      break;
    }
  }
  return {};
}

const Library::Sourced& Library::find(const std::string& path, Use use) {
  const auto [known, is_new] = m_found.try_emplace({path, use}, Sourced{.fault = "it is not here"});
  // ${0%/*} leaves the script's name whole if it was given without a folder.
  const std::string own = main().file->path + "/";
  if (const std::string found = is_new ? locate(path.substr(path.starts_with(own) ? own.size() : 0)) : "";
      !found.empty()) {
    known->second = load(found, use);
  }
  return known->second;
}

bool Library::is_in_checkout(const std::string& path) {
  const std::string folder = absolute_path(folder_of(main().file->path));
  return (!path.starts_with('/') || path.starts_with(folder + "/")) && m_files.is_regular_file(locate(path));
}

}  // namespace trainplan::shell
