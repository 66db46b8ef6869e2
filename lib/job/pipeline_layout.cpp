#include "job/pipeline_layout.hpp"

#include <algorithm>
#include <optional>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_none = std::string_view::npos;
constexpr auto k_longest = static_cast<std::size_t>(limits::k_list_items);

struct Repeat {
  std::size_t times = 1;
  /// The position after its last digit.
  std::size_t end = 0;
};

/// The `*n` that starts at this position, if one does.
std::optional<Repeat> repeat_at(std::string_view text, std::size_t start) {
  if (start >= text.size() || text[start] != '*') {
    return std::nullopt;
  }
  Repeat repeat{0, start + 1};
  for (; repeat.end < text.size() && is_digit(text[repeat.end]); ++repeat.end) {
    repeat.times = std::min(repeat.times * 10 + static_cast<std::size_t>(text[repeat.end] - '0'), k_longest + 1);
  }
  return repeat.end > start + 1 ? std::optional(repeat) : std::nullopt;
}

/// False if the text would grow too long.
bool append(std::string& text, std::string_view piece, std::size_t times) {
  if (times > (k_longest - text.size()) / piece.size()) {
    return false;
  }
  for (; times > 0; --times) {
    text += piece;
  }
  return true;
}

/// A group ends at the first closing bracket, so groups do not nest.
std::optional<std::string> unroll_groups(std::string_view text) {
  std::string unrolled;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t close = text[at] == '(' ? std::min(text.find(')', at), text.size() - 1) : at;
    const auto repeat = close > at + 1 ? repeat_at(text, close + 1) : std::nullopt;
    const std::string_view piece = repeat ? text.substr(at + 1, close - at - 1) : text.substr(at, close - at + 1);
    if (!append(unrolled, piece, repeat ? repeat->times : 1)) {
      return std::nullopt;
    }
    at = repeat ? repeat->end : close + 1;
  }
  return unrolled;
}

std::optional<std::string> unroll_symbols(std::string_view text) {
  std::string unrolled;
  for (std::size_t at = 0; at < text.size();) {
    const Repeat once{1, at + 1};
    const Repeat repeat = text[at] == '\n' ? once : repeat_at(text, at + 1).value_or(once);
    if (!append(unrolled, text.substr(at, 1), repeat.times)) {
      return std::nullopt;
    }
    at = repeat.end;
  }
  return unrolled;
}

std::string fault_of_stray(char stray) {
  if (stray == '(' || stray == ')') {
    return "has a bracket that is nested, unmatched or not followed by * and a number";
  }
  if (stray == '*' || is_digit(stray)) {
    return "has a repeat that is not written as x*n or (...)*n";
  }
  const std::string named = stray > ' ' && stray <= '~' ? fmt::format("a {} character", stray)
                            : stray == ' '              ? "a blank"
                                                        : "a character";
  return fmt::format("has {}, which is not E (embedding), t (layer), m (MTP), L (loss) or |", named);
}

std::string write_stage(std::string_view symbols) {
  std::string text;
  while (!symbols.empty()) {
    const std::size_t run = std::min(symbols.find_first_not_of(symbols.front()), symbols.size());
    text += run > 2 ? fmt::format("{}*{}", symbols.front(), run) : std::string(symbols.substr(0, run));
    symbols.remove_prefix(run);
  }
  return text;
}

}  // namespace

std::string PipelineLayout::symbols() const {
  return join(stages, "");
}

Int PipelineLayout::count(char symbol) const {
  return std::ranges::count(symbols(), symbol);
}

PipelineLayout parse_pipeline_layout(std::string_view text) {
  const std::optional<std::string> grouped = unroll_groups(replace_all(text, ",", ""));
  const std::optional<std::string> unrolled = grouped ? unroll_symbols(*grouped) : std::nullopt;
  if (!unrolled) {
    return {.fault = fmt::format("unrolls to more than {} characters, which is trainplan's limit", k_longest)};
  }
  if (const std::size_t stray = unrolled->find_first_not_of("EtmL|"); stray != k_none) {
    return {.fault = fault_of_stray((*unrolled)[stray])};
  }
  const std::vector<std::string_view> stages = split(*unrolled, '|');
  return {.stages = {stages.begin(), stages.end()}};
}

std::string write_pipeline_layout(const PipelineLayout& layout) {
  std::string text;
  // The last stage has no bar after it, so it joins no run.
  const std::size_t last = layout.stages.size() - 1;
  for (std::size_t first = 0; first < last;) {
    std::size_t run = 1;
    while (first + run < last && layout.stages[first + run] == layout.stages[first]) {
      ++run;
    }
    const std::string stage = write_stage(layout.stages[first]) + "|";
    if (const std::string group = fmt::format("({})*{}", stage, run); group.size() < run * stage.size()) {
      text += group;
      first += run;
    } else {
      text += stage;
      ++first;
    }
  }
  return text + write_stage(layout.stages.back());
}

PipelineLayout pipeline_layout_with(std::span<const Int> layers, Int mtp_layers) {
  const auto size = [](Int count) {
    return static_cast<std::size_t>(std::clamp<Int>(count, 0, limits::k_layers).value());
  };
  PipelineLayout layout{.stages = std::vector<std::string>(std::max<std::size_t>(layers.size(), 1))};
  layout.stages.front() += PipelineLayout::k_embedding;
  for (std::size_t stage = 0; stage < layers.size(); ++stage) {
    layout.stages[stage].append(size(layers[stage]), PipelineLayout::k_layer);
  }
  layout.stages.back().append(size(mtp_layers), PipelineLayout::k_mtp) += PipelineLayout::k_loss;
  return layout;
}

PipelineLayout pipeline_layout_of(Reader& c) {
  PipelineLayout layout = parse_pipeline_layout(c[flag::pipeline_model_parallel_layout]);
  if (!layout.fault.empty()) {
    throw Undecided::from_bad_value("a pipeline layout that can be read");
  }
  return layout;
}

}  // namespace trainplan
