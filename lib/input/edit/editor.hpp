#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/edits.hpp"
#include "input/launch.hpp"

/// Turns a change of flags into edits of the text that the user wrote.
namespace trainplan::edit {

/// A flag as it is to be given.
struct Setting {
  std::string_view spelling;
  /// None for a switch.
  std::vector<std::string> values;
  bool is_list = false;
};

/// One appearance of a flag in a launch: its own word, then its values.
using Given = std::span<const Word>;

/// One way of writing a change.
struct Way {
  /// "set TP=4".
  std::string title;
  std::vector<TextEdit> edits;
  /// The variable that it assigns, if it edits one.
  std::string variable;
};

/// In the order in which a person would think of them. Empty if the text offers no place for the change.
using Ways = std::vector<Way>;

/// Edits flags of one form, in the style of their file. An editor sees only the text around a flag, and not what else
/// depends on it, so a way is good only once the edited input has been read again.
class Editor {
public:
  Editor() = default;
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  virtual ~Editor() = default;

  virtual Ways set(Given given, const Setting& setting) const = 0;
  /// Puts the flag after one that it belongs with.
  virtual Ways add(const Setting& setting, Given neighbour) const = 0;
  virtual Ways remove(Given given) const = 0;
  virtual Ways respell(const Word& flag, std::string_view spelling) const = 0;
};

/// The editors of one launch, whose words can come from a file and from the command line.
class Editors {
public:
  explicit Editors(const Launch& launch);

  /// The one for the form in which a flag is written. The word must have a place.
  const Editor& of(const Word& flag) const;

private:
  const Launch& m_launch;
  std::unique_ptr<Editor> m_for_words;
  std::unique_ptr<Editor> m_for_keys;
};

}  // namespace trainplan::edit
