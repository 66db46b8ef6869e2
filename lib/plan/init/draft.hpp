#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/finding.hpp"
#include "flags/argparse.hpp"
#include "input/edit/editor.hpp"

/// A first launch for a Hugging Face model.
namespace trainplan::init {

/// In the order in which they are written.
enum class Part : std::uint8_t { model, experts, layout, kernels, training, data, checkpoints, other };

/// The flags of a launch that is being put together.
class Draft {
public:
  struct Line {
    Part part;
    Flag flag;
    edit::Setting setting;
    std::string comment;
    /// The user gave it, so nothing replaces it.
    bool is_fixed = false;
  };

  /// The flags must outlive it.
  explicit Draft(const FlagSet& flags) : m_flags(&flags) {}

  /// A flag that is there already keeps its place. One that the stack lacks is left out.
  void set(Part part, const Edit& edit, std::string comment = {});
  void set(Part part, std::span<const Edit> edits);
  void fix(const Occurrence& given);

  const FlagSet& flags() const { return *m_flags; }
  /// By part.
  const std::vector<Line>& lines() const { return m_lines; }
  /// Null if the flag is not given.
  const Line* find(Flag flag) const;
  std::vector<std::string> words() const;

private:
  void put(Line line);

  const FlagSet* m_flags;
  std::vector<Line> m_lines;
};

}  // namespace trainplan::init
