#include "input/python/declared_flags.hpp"

#include <utility>

#include "base/limits.hpp"
#include "base/text.hpp"

namespace trainplan::python {

void DeclaredFlags::add(DeclaredFlag flag) {
  if (by_spelling.size() == limits::k_declared_flags) {
    is_complete = false;
    return;
  }
  const auto [place, is_new] = by_spelling.try_emplace(flag.spelling);
  DeclaredFlag& known = place->second;
  if (is_new) {
    known = std::move(flag);
    return;
  }
  if (known.only_widens) {
    std::swap(known, flag);
  }
  const bool takes_any = (!known.only_widens && known.choices.empty()) || (!flag.only_widens && flag.choices.empty());
  known.has_unread_choices |= flag.has_unread_choices || known.choices.size() > limits::k_python_choices_bytes;
  for (const std::string_view choice : split_words(flag.choices)) {
    if (!known.has_unread_choices && !is_one_of(choice, known.choices)) {
      known.choices.append(known.choices.empty() ? "" : " ").append(choice);
    }
  }
  if (takes_any || known.has_unread_choices) {
    known.choices.clear();
  }
  if (flag.only_widens) {
    return;
  }
  known.has_own_type |= flag.has_own_type;
  known.may_repeat |= flag.may_repeat;
  if (known.default_text != flag.default_text || known.kind != flag.kind) {
    known.default_text.reset();
  }
  if (known.kind != flag.kind) {
    const FlagSpec one{.kind = known.kind};
    const FlagSpec other{.kind = flag.kind};
    const std::size_t most_words = one.most_words() == other.most_words() ? one.most_words() : 2;
    known.kind = most_words == 0 ? known.kind : most_words == 1 ? Kind::Text : Kind::TextsOrNone;
  }
}

const DeclaredFlag* DeclaredFlags::find(std::string_view spelling) const {
  const auto found = by_spelling.find(spelling);
  return found == by_spelling.end() || found->second.only_widens ? nullptr : &found->second;
}

}  // namespace trainplan::python
