#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/ascii.hpp"
#include "base/source.hpp"
#include "base/text.hpp"

namespace trainplan::shell {

/// A piece of text that only a real run would show.
struct Unknown {
  enum class Kind {
    unset,  ///< A variable that nothing sets. Bash reads it as empty, unless the job's environment has it.
    word,   ///< Not empty, and without blanks.
    block,  ///< Anything.
  };

  Kind kind = Kind::block;
  /// What stands for it in a report: `$DIR`.
  std::string shown;
  /// What would settle it.
  std::string needs;
  /// The variable or argument that the script does not set, if that is the cause.
  std::string name;
  /// It is unset for a reason that is no mistake: a scheduler, an argument or an unread file supplies it.
  bool is_expected = false;
  /// It is `<path>`, left for the user to fill in.
  bool is_placeholder = false;
  /// It is words that one way through the script lacks, so a blank beside it may be absent too.
  bool may_lack_blank = false;
  /// Why bash fails to work it out, and where.
  std::string fault;
  Location fault_place;
  /// Flags that it holds on some way through the script.
  std::vector<std::string> flags;
};

/// A shell string that remembers, run by run, where its bytes were written.
class Text {
public:
  /// The one byte that stands for an Unknown. It means nothing to the parser, so unknowns pass through `eval`.
  static constexpr char k_unknown_byte = '\x01';

  struct Run {
    std::uint32_t end = 0;
    /// The bytes are those of `source`, so a part of the run has a place of its own.
    bool is_verbatim = false;
    /// The secret that the bytes are part of, as a position in Trace::secrets that counts from 1.
    std::uint16_t secret = 0;
    Location source;
    /// The expansion that put a single value among the flags: the `$TP` of `--tp $TP`.
    Location use;
    /// The variable that `source` was assigned to.
    std::string_view variable;
    const Unknown* unknown = nullptr;

    Location place() const { return use ? use : source; }
  };

  Text() = default;
  /// Text that was worked out at `source`.
  Text(std::string bytes, Location source);
  Text(const Unknown& unknown, Location source);
  static Text verbatim(Location source);

  std::string_view bytes() const { return m_bytes; }
  std::size_t size() const { return m_bytes.size(); }
  bool empty() const { return m_bytes.empty(); }
  std::span<const Run> runs() const { return m_runs; }
  /// Roughly the memory that a copy takes.
  std::size_t weight() const { return m_bytes.size() + m_runs.size() * sizeof(Run); }

  /// The first unknown that is not merely unset.
  const Unknown* unknown() const;
  /// The first unset variable.
  const Unknown* unset() const;
  /// What keeps its value from being certain: unknown(), or else unset().
  const Unknown* cause() const;
  /// Not empty, and made of unset variables alone.
  bool is_only_unset() const;
  /// Whether it is sure to hold a byte, whatever its unknowns turn out to be.
  bool has_content() const;
  /// What bash holds, if unknown() is null.
  std::string value() const;
  /// With each unknown as it was written.
  std::string shown() const;
  /// Where the whole or a part stands in the script.
  Location place() const { return place(0, size()); }
  Location place(std::size_t begin, std::size_t end) const;
  /// Where its value was written.
  Location source() const { return m_runs.empty() ? Location{} : m_runs.front().source; }

  Text slice(std::size_t begin, std::size_t end = std::string_view::npos) const;
  Text without_unset() const;
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, std::size_t begin, std::size_t end);
  void append(std::string_view bytes, Location source = {});
  /// Records that `variable` was expanded at `use`. A block of flags keeps its own places.
  void mark_use(Location use, std::string_view variable, bool is_block);
  /// A part that is another secret already stays that one.
  void mark_secret(std::uint16_t secret);

  /// The same bytes and the same unknowns, wherever they were written.
  bool same_as(const Text& other) const;

private:
  std::size_t run_at(std::size_t offset) const;
  Run cut_run(std::size_t index, std::size_t begin, std::size_t end) const;

  std::string m_bytes;
  std::vector<Run> m_runs;
};

/// One word after expansion and splitting.
struct Field {
  enum class Count {
    one,
    none,  ///< An unquoted, unset variable. Commands never see it, but it shows where a launch lost a word.
    any,
  };

  Text text;
  Count count = Count::one;
  /// The word that it was expanded from.
  Location word;

  Location place() const;
  bool is(std::string_view bytes) const { return text.bytes() == bytes; }
};

using Fields = std::vector<Field>;

/// `--name` or `-n`, and not a negative number.
bool looks_like_flag(std::string_view word);
/// Whether any of its blank-separated words looks like a flag.
bool holds_flag(std::string_view text);

inline bool is_blank(char c) {
  return c == ' ' || c == '\t' || c == '\n';
}

}  // namespace trainplan::shell
