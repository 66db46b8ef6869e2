#include "engine/entry.hpp"

#include "base/text.hpp"

namespace trainplan {

Entry entry_from(const std::optional<Word>& word, StackSet stacks) {
  const std::string_view path = word ? std::string_view(word->text) : k_default_program;
  const std::string_view name = file_name_of(path);
  const Program program = program_named(name, stacks);
  return {.path = std::string(path),
          .name = std::string(name),
          .is_given = word.has_value(),
          .program = program,
          .may_add_flags = program.flags != Program::Flags::stock};
}

}  // namespace trainplan
