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

/// "--seq-length 4096", quoted for a shell.
std::string as_typed(const Setting& setting);

/// One appearance of a flag in a launch: its own word, then its values.
using Given = std::span<const Word>;

/// One way of writing a change.
struct Revision {
  /// "set TP=4".
  std::string title;
  std::vector<TextEdit> edits;
  /// The variable that it assigns, if it edits one.
  std::string variable;
};

/// In the order in which a person would think of them. Empty if the text offers no place for the change.
using Revisions = std::vector<Revision>;

/// Edits flags of one form, in the style of their file. An editor sees only the text around a flag, and not what else
/// depends on it, so a revision is good only once the edited input has been read again.
class Editor {
public:
  Editor() = default;
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  virtual ~Editor() = default;

  virtual Revisions set(Given given, const Setting& setting) const = 0;
  /// Puts the flag after one that it belongs with.
  virtual Revisions add(const Setting& setting, Given neighbour) const = 0;
  virtual Revisions remove(Given given) const = 0;
  virtual Revisions respell(const Word& flag, std::string_view spelling) const = 0;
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
