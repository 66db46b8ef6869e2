#include "input/shell/traced_text.hpp"

#include <algorithm>

namespace trainplan::shell {
namespace {

bool is_unset_run(const Text::Run& run) {
  return run.unknown != nullptr && run.unknown->kind == Unknown::Kind::unset;
}

}  // namespace

Text::Text(std::string bytes, Location source) : m_bytes(std::move(bytes)) {
  if (!m_bytes.empty()) {
    m_runs.push_back({.end = static_cast<std::uint32_t>(m_bytes.size()), .source = source});
  }
}

Text::Text(const Unknown& unknown, Location source)
    : m_bytes(1, k_unknown_byte), m_runs{{.end = 1, .source = source, .unknown = &unknown}} {}

Text Text::verbatim(Location source) {
  Text text(std::string(source.text()), source);
  if (!text.empty()) {
    text.m_runs.front().is_verbatim = true;
  }
  return text;
}

const Unknown* Text::unknown() const {
  for (const Run& run : m_runs) {
    if (run.unknown != nullptr && !is_unset_run(run)) {
      return run.unknown;
    }
  }
  return nullptr;
}

const Unknown* Text::unset() const {
  const auto found = std::ranges::find_if(m_runs, is_unset_run);
  return found == m_runs.end() ? nullptr : found->unknown;
}

const Unknown* Text::cause() const {
  const Unknown* first = unknown();
  return first != nullptr ? first : unset();
}

bool Text::is_only_unset() const {
  return !m_runs.empty() && std::ranges::all_of(m_runs, is_unset_run);
}

bool Text::has_content() const {
  return std::ranges::any_of(m_runs,
                             [](const Run& run) { return !run.unknown || run.unknown->kind == Unknown::Kind::word; });
}

std::string Text::value() const {
  return unset() == nullptr ? m_bytes : without_unset().m_bytes;
}

std::string Text::shown() const {
  std::string text;
  std::size_t begin = 0;
  for (const Run& run : m_runs) {
    text += run.unknown != nullptr ? run.unknown->shown : bytes().substr(begin, run.end - begin);
    begin = run.end;
  }
  return text;
}

std::size_t Text::run_at(std::size_t offset) const {
  if (!m_runs.empty() && offset < m_runs.front().end) {
    return 0;
  }
  return static_cast<std::size_t>(std::ranges::upper_bound(m_runs, offset, {}, &Run::end) - m_runs.begin());
}

Text::Run Text::cut_run(std::size_t index, std::size_t begin, std::size_t end) const {
  Run run = m_runs[index];
  const std::size_t start = index == 0 ? 0 : m_runs[index - 1].end;
  begin = std::max(begin, start);
  run.end = static_cast<std::uint32_t>(std::min<std::size_t>(run.end, end));
  if (run.is_verbatim) {
    run.source.offset += static_cast<std::uint32_t>(begin - start);
    run.source.length = static_cast<std::uint32_t>(run.end - begin);
  }
  return run;
}

Location Text::place(std::size_t begin, std::size_t end) const {
  if (empty()) {
    return {};
  }
  begin = std::min(begin, size() - 1);
  end = std::clamp(end, begin + 1, size());
  Location first = cut_run(run_at(begin), begin, end).place();
  const Location last = cut_run(run_at(end - 1), begin, end).place();
  // Pieces that were written far apart make no span.
  constexpr std::uint32_t k_widest_gap = 40;
  if (first.file == last.file && first.offset < last.offset &&
      last.offset <= first.offset + first.length + k_widest_gap) {
    first.length = last.offset + last.length - first.offset;
  }
  return first;
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  end = std::min(end, size());
  Text part;
  // Most slices are a word within one run.
  if (const std::size_t index = run_at(begin); begin < end && end <= m_runs[index].end) {
    part.m_bytes = std::string(bytes().substr(begin, end - begin));
    part.m_runs = std::vector(1, cut_run(index, begin, end));
    part.m_runs.front().end = static_cast<std::uint32_t>(end - begin);
  } else {
    part.append(*this, begin, end);
  }
  return part;
}

Text Text::without_unset() const {
  Text rest;
  std::size_t begin = 0;
  for (const Run& run : m_runs) {
    if (!is_unset_run(run)) {
      rest.append(*this, begin, run.end);
    }
    begin = run.end;
  }
  return rest;
}

void Text::append(const Text& other, std::size_t begin, std::size_t end) {
  end = std::min(end, other.size());
  if (begin >= end) {
    return;
  }
  const std::size_t old_size = size();
  m_bytes.append(other.m_bytes, begin, end - begin);
  for (std::size_t index = other.run_at(begin), done = begin; done < end; ++index) {
    Run& run = m_runs.emplace_back(other.cut_run(index, begin, end));
    done = run.end;
    run.end = static_cast<std::uint32_t>(old_size + done - begin);
  }
}

void Text::append(std::string_view bytes, Location source) {
  if (!bytes.empty()) {
    m_bytes += bytes;
    m_runs.push_back({.end = static_cast<std::uint32_t>(size()), .source = source});
  }
}

void Text::mark_use(Location use, std::string_view variable, bool is_block) {
  for (Run& run : m_runs) {
    if (is_block && run.place()) {
      continue;
    }
    if (!run.use) {
      run.variable = variable;
    }
    run.use = use;
  }
}

void Text::mark_secret(std::uint16_t secret) {
  for (Run& run : m_runs) {
    run.secret = run.secret == 0 ? secret : run.secret;
  }
}

bool Text::same_as(const Text& other) const {
  if (m_bytes != other.m_bytes) {
    return false;
  }
  const auto is_matched_in = [](const Text& text) {
    return [&text](const Run& run) {
      const Unknown* twin = run.unknown ? text.m_runs[text.run_at(run.end - 1)].unknown : nullptr;
      return twin == run.unknown || (twin && is_unset_run(run) && twin->name == run.unknown->name);
    };
  };
  return std::ranges::all_of(m_runs, is_matched_in(other)) && std::ranges::all_of(other.m_runs, is_matched_in(*this));
}

Location Field::place() const {
  const Location own = text.place();
  return own ? own : word;
}

bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && (is_letter(word[1]) || (word[1] == '-' && word.size() > 2));
}

bool holds_flag(std::string_view text) {
  for (auto dash = text.find('-'); dash != std::string_view::npos; dash = text.find('-', dash + 1)) {
    if ((dash == 0 || is_blank(text[dash - 1])) && looks_like_flag(text.substr(dash))) {
      return true;
    }
  }
  return false;
}

}  // namespace trainplan::shell
