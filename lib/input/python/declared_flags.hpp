#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "flags/fork.hpp"

namespace trainplan::python {

/// A flag as Python source declares it. A default or choices that are not literals are left out.
struct DeclaredFlag : ExtraFlag {
  /// A function of the code's own converts its words, so `kind` tells only how many it takes.
  bool has_own_type = false;
  bool has_unread_choices = false;
  /// The code only adds to the choices of a flag that is declared elsewhere.
  bool only_widens = false;
  std::string file;
};

struct DeclaredFlags {
  std::map<std::string, DeclaredFlag, std::less<>> by_spelling;
  /// False if some could not be followed: an import is missing, or a limit was reached.
  bool is_complete = true;
  /// The code works out some flags' names, or lets unknown ones pass, so no reading could list what it takes.
  bool is_open = false;

  /// Which of two declarations wins is not known, so the result takes whatever either does.
  void add(DeclaredFlag flag);
  /// Null unless the code declares the flag itself.
  const DeclaredFlag* find(std::string_view spelling) const;
};

}  // namespace trainplan::python
