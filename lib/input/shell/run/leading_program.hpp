#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

/// Where a program that `is_sought` by its name stands at the head of a command. `nohup` or `sshpass -p WORD` may be in
/// front of it, but the ssh of `rsync -e ssh` is only an option's value.
template <typename Predicate>
std::optional<std::size_t> find_leading_program(std::span<const Field> fields, const Predicate& is_sought) {
  constexpr std::size_t k_most_words_in_front = 3;
  for (std::size_t i = 0; i < std::min(fields.size(), k_most_words_in_front + 1); ++i) {
    if (is_sought(file_name_of(fields[i].text.bytes())) && (i == 0 || !looks_like_flag(fields[i - 1].text.bytes()))) {
      return i;
    }
  }
  return std::nullopt;
}

}  // namespace trainplan::shell
