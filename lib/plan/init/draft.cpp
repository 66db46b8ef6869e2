#include "plan/init/draft.hpp"

#include <algorithm>
#include <utility>

#include "check/flag_words.hpp"

namespace trainplan::init {

void Draft::put(Line line) {
  const auto present = std::ranges::find(m_lines, line.flag, &Line::flag);
  if (present == m_lines.end()) {
    m_lines.insert(std::ranges::upper_bound(m_lines, line.part, {}, &Line::part), std::move(line));
  } else if (!present->is_fixed || line.is_fixed) {
    line.part = present->part;
    *present = std::move(line);
  }
}

void Draft::set(Part part, const Edit& edit, std::string comment) {
  if (m_flags->spec_of(edit.flag) == nullptr) {
    return;
  }
  if (auto setting = setting_for(edit, *m_flags)) {
    put({part, edit.flag, std::move(*setting), std::move(comment)});
  } else {
    std::erase_if(m_lines, [&](const Line& line) { return line.flag == edit.flag && !line.is_fixed; });
  }
}

void Draft::set(Part part, std::span<const Edit> edits) {
  for (const Edit& edit : edits) {
    set(part, edit);
  }
}

void Draft::fix(const Occurrence& given) {
  Line line{.part = Part::other,
            .flag = given.spec->flag,
            .setting = {.spelling = given.spec->spelling, .is_list = given.spec->is_list()},
            .is_fixed = true};
  if (const auto sign = given.words.front().text.find('='); sign != std::string::npos) {
    line.setting.values.push_back(given.words.front().text.substr(sign + 1));
  }
  for (const Word& word : given.words.subspan(1)) {
    line.setting.values.push_back(word.text);
  }
  put(std::move(line));
}

const Draft::Line* Draft::find(Flag flag) const {
  const auto found = std::ranges::find(m_lines, flag, &Line::flag);
  return found == m_lines.end() ? nullptr : &*found;
}

std::vector<std::string> Draft::words() const {
  std::vector<std::string> words;
  for (const Line& line : m_lines) {
    words.emplace_back(line.setting.spelling);
    words.insert(words.end(), line.setting.values.begin(), line.setting.values.end());
  }
  return words;
}

}  // namespace trainplan::init
