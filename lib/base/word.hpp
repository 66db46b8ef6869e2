#pragma once

#include <string>

#include "base/source.hpp"

namespace trainplan {

/// One word of a job's command line or one value of its environment, with where it came from.
struct Word {
  enum class State {
    known,
    unknown,        ///< Exactly one word, such as "$(date)".
    unknown_block,  ///< Any number of words, flags included, such as an unquoted $(cat flags).
  };

  /// For an unknown word, its known parts with the rest as written: `--save=$DIR/ckpt`.
  std::string text;
  State state = State::known;
  /// Where it stands among the flags.
  Location where;
  /// Where its value was written, if elsewhere: the `8` of `TP=8`.
  Location defined;
  /// The variable whose assignment `defined` points at.
  std::string variable;
  /// What would settle an unknown word: `--env TP=VALUE`.
  std::string needs;
  /// A reader has reported this word already. It raises nothing more, and a value made from it is unknown.
  bool is_reported = false;
  /// It is shell text with bytes beyond ASCII, so the parser looks in it for pasted characters.
  bool has_wide_text = false;

  bool is_known() const { return state == State::known; }
  /// The place that a user would edit.
  Location origin() const { return defined ? defined : where; }
};

}  // namespace trainplan
