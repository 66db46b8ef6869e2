#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "report/common/columns.hpp"
#include "report/common/numbers.hpp"
#include "report/common/palette.hpp"
#include "report/plan/formats.hpp"
#include "report/plan/overview.hpp"
#include "report/plan/stage_view.hpp"
#include "report/plan/step_view.hpp"

// All ASCII: block characters are twice as wide on many East Asian terminals.
namespace trainplan {
namespace {

constexpr std::size_t k_bar_columns = 36;
constexpr std::array k_part_colours{Colour::blue, Colour::cyan, Colour::magenta, Colour::yellow, Colour::bold};

class PlanPrinter {
public:
  PlanPrinter(const Plan& plan, const ConfigReport& report, bool uses_colour)
      : m_plan(plan), m_overview(overview_of(plan, report)), m_shown(shown_stages(plan)), m_paint{uses_colour} {}

  std::string print() const {
    return wrapped(m_paint(Colour::bold, "Plan") + " ",
                   fmt::format("for {} on {}", m_overview.source, m_overview.stack)) +
           facts() + section("Parallel groups", splits()) + section("Layers, counted from 0", layers()) +
           section("Memory of one device, estimated", memory()) + section("Time of a step, estimated", step()) +
           section("Values that the stack rewrites", rewrites()) + section("Notes", notes());
  }

private:
  std::string section(std::string_view title, const std::string& body) const {
    return body.empty() ? "" : fmt::format("\n{}\n{}", m_paint(Colour::bold, title), body);
  }

  std::string toned(Overview::Tone tone, std::string_view text) const {
    using enum Overview::Tone;
    return tone == plain ? std::string(text)
                         : m_paint(tone == good  ? Colour::green
                                   : tone == bad ? Colour::red
                                                 : Colour::yellow,
                                   text);
  }

  std::string facts() const {
    std::string out;
    for (const Overview::Fact& fact : m_overview.facts) {
      const std::string lead = fmt::format("  {:10}", fact.label);
      const std::string_view colon = fact.verdict.empty() || fact.text.empty() ? "" : ": ";
      std::string lines = wrapped(lead, fmt::format("{}{}{}", fact.verdict, colon, fact.text));
      out += lines.replace(lead.size(), fact.verdict.size(), toned(fact.tone, fact.verdict));
    }
    return out;
  }

  std::string splits() const {
    std::vector<Row> rows{{"kind", "size", "groups", "ranks of the first", m_plan.launch ? "traffic" : ""}};
    for (const Overview::Split& split : m_overview.splits) {
      rows.push_back({std::string(split.name), std::to_string(split.size), std::to_string(split.groups),
                      split.first_group, split.reach});
    }
    return m_overview.splits.empty() ? "" : aligned(rows, "lrrll");
  }

  std::string painted_mark(std::string_view mark) const {
    std::string out;
    for (const char letter : mark) {
      const Colour colour = letter == 'S'                    ? Colour::cyan
                            : letter == 'C'                  ? Colour::magenta
                            : letter == 'R' || letter == 'r' ? Colour::yellow
                                                             : Colour::bold;
      out += letter == '.' ? "." : m_paint(colour, std::string(1, letter));
    }
    return mark.empty() ? "." : out;
  }

  /// The sizes that all the cells of the grid share.
  struct GridShape {
    std::size_t chunks = 0;
    std::size_t mark_columns = 1;
    std::size_t range_columns = 1;
    std::size_t layers_per_line = 1;
    std::size_t chunks_per_band = 1;
  };

  GridShape grid_shape() const {
    GridShape shape;
    std::size_t most_layers = 1;
    std::int64_t last_layer = 0;
    for (const std::size_t stage : m_shown) {
      shape.chunks = std::max(shape.chunks, m_plan.stages->at(stage).chunks.size());
      for (const Chunk& chunk : m_plan.stages->at(stage).chunks) {
        most_layers = std::max(most_layers, chunk.layers.size());
        last_layer = std::max(last_layer, chunk.layers.empty() ? 0 : chunk.layers.back());
        for (const std::string& mark : layer_marks(chunk)) {
          shape.mark_columns = std::max(shape.mark_columns, mark.size());
        }
      }
    }
    const std::size_t digits = std::to_string(last_layer).size();
    shape.range_columns = most_layers == 1 ? digits : 2 * digits + 1;
    const std::size_t room = k_page_columns - std::string_view("  stage").size();
    const std::size_t lead = shape.range_columns + 4;
    const std::size_t fitting = (room - lead) / (shape.mark_columns + 1);
    shape.layers_per_line = most_layers <= fitting ? most_layers : fitting / 8 * 8;
    const std::size_t heading = fmt::format("   chunk {}", shape.chunks).size();
    shape.chunks_per_band = room / std::max(heading, lead + shape.layers_per_line * (shape.mark_columns + 1));
    return shape;
  }

  std::vector<std::string> chunk_lines(const Chunk& chunk, const GridShape& shape) const {
    const std::vector<std::string> marks = layer_marks(chunk);
    std::vector<std::string> lines;
    for (std::size_t first = 0; first < marks.size(); first += shape.layers_per_line) {
      const std::size_t end = std::min(first + shape.layers_per_line, marks.size());
      std::string& line = lines.emplace_back(
        fmt::format(" {:>{}} ", as_range(chunk.layers[first], chunk.layers[end - 1]), shape.range_columns));
      for (std::size_t index = first; index < end; ++index) {
        line.append(" ").append(painted_mark(marks[index]));
        line.append(shape.mark_columns - std::max<std::size_t>(1, marks[index].size()), ' ');
      }
    }
    return marks.empty() ? Row{" none"} : lines;
  }

  /// As many chunks as fit side by side, for every stage.
  std::string grid_band(std::size_t first, const GridShape& shape) const {
    const std::size_t count = std::min(shape.chunks_per_band, shape.chunks - first);
    std::vector<Row> rows{{"stage"}};
    for (std::size_t column = 0; column < count; ++column) {
      rows[0].push_back(shape.chunks == 1 ? " layers" : fmt::format(" chunk {}", first + column));
    }
    for (const std::size_t stage : m_shown) {
      const std::vector<Chunk>& chunks = m_plan.stages->at(stage).chunks;
      const std::size_t top = rows.size();
      for (std::size_t column = 0; column < count && first + column < chunks.size(); ++column) {
        const std::vector<std::string> lines = chunk_lines(chunks[first + column], shape);
        rows.resize(std::max(rows.size(), top + lines.size()), Row(count + 1));
        for (std::size_t line = 0; line < lines.size(); ++line) {
          rows[top + line][column + 1] = lines[line];
        }
        rows[top][0] = std::to_string(stage);
      }
    }
    return aligned(rows, std::string(count + 1, 'l').replace(0, 1, 1, 'r'));
  }

  /// Entries side by side, on as many lines as they need.
  static std::string legend(const std::vector<std::string>& entries, std::string_view gap) {
    std::string out;
    std::string line;
    for (const std::string& entry : entries) {
      if (visible_width(line) + gap.size() + visible_width(entry) > k_page_columns) {
        out.append(line).append("\n");
        line.clear();
      }
      line.append(line.empty() ? "  " : gap).append(entry);
    }
    return out + line + "\n";
  }

  std::string layers() const {
    if (m_shown.empty()) {
      return "";
    }
    const GridShape shape = grid_shape();
    std::string out;
    for (std::size_t first = 0; first < shape.chunks; first += shape.chunks_per_band) {
      out += grid_band(first, shape) + "\n";
    }
    std::vector<std::string> entries;
    for (const MarkKey& key : mark_keys(*m_plan.stages)) {
      entries.push_back(
        fmt::format("{} {} ({})", painted_mark({&key.letter, 1}), key.meaning, counted(key.layers, "layer")));
    }
    return out + legend(entries, "   ");
  }

  std::string bar(const MemoryBreakdown& parts, std::int64_t scale) const {
    const auto columns = [&](std::int64_t bytes) {
      const double share = std::clamp(static_cast<double>(bytes) / static_cast<double>(scale), 0.0, 1.0);
      return static_cast<std::size_t>(std::lround(share * k_bar_columns));
    };
    std::string letters;
    std::int64_t total = 0;
    for (const MemoryPart& part : k_memory_parts) {
      total += parts.*part.bytes;
      letters.resize(columns(total), part.name.front());
    }
    if (m_plan.budget) {
      // Whatever the rounding, a bar passes the limit exactly if its stage is too large.
      const std::int64_t usable = m_plan.budget->usable_bytes();
      const std::size_t limit = std::min(columns(usable), k_bar_columns - (scale > usable ? 1 : 0));
      const char last = letters.empty() ? k_memory_parts.front().name.front() : letters.back();
      letters.resize(total > usable ? std::max(letters.size(), limit + 1) : std::min(letters.size(), limit), last);
      letters.resize(std::max(letters.size(), limit), '.');
      letters.insert(limit, 1, '|');
    }
    std::string out;
    for (std::size_t start = 0; start < letters.size();) {
      const std::size_t end = std::min(letters.find_first_not_of(letters[start], start), letters.size());
      out += painted_part(letters.substr(start, end - start));
      start = end;
    }
    return out;
  }

  std::string painted_part(const std::string& run) const {
    for (std::size_t index = 0; index < k_memory_parts.size(); ++index) {
      if (k_memory_parts.at(index).name.front() == run.front()) {
        return m_paint(k_part_colours.at(index), run);
      }
    }
    return run;
  }

  std::string memory() const {
    const auto fullest = fullest_stage(m_plan);
    if (!fullest) {
      return "";
    }
    const std::vector<Stage>& stages = *m_plan.stages;
    const std::optional<DeviceBudget>& budget = m_plan.budget;
    const bool uses_host = pins_host_memory(m_plan);
    const std::int64_t scale = bar_scale(m_plan);
    std::vector<Row> rows{{"stage", "params", "", "peak", budget ? "free" : "", "", uses_host ? "on host" : ""}};
    for (const std::size_t stage : m_shown) {
      const StageMemory& memory = *stages[stage].memory;
      rows.push_back({std::to_string(stage), stages[stage].parameters ? rounded_count(*stages[stage].parameters) : "?",
                      bar(memory.breakdown, scale), gibibytes(memory.peak_bytes),
                      budget ? gibibytes(budget->headroom_bytes(memory)) : "",
                      budget ? toned(tone_of(budget->fit_of(memory)), fit_name(budget->fit_of(memory))) : "",
                      uses_host ? gibibytes(memory.pinned_host_bytes) : ""});
    }
    std::vector<std::string> entries{fmt::format("stage {}:", *fullest)};
    for (const MemoryPart& part : k_memory_parts) {
      entries.push_back(
        fmt::format("{} {} {}", painted_part(std::string(1, part.name.front())), part.name,
                    replace_all(gibibytes(stages[*fullest].memory->breakdown.*part.bytes), " GiB", "")));
    }
    entries.back() += " GiB";
    return aligned(rows, "rrlrrlr") + "\n" + legend(entries, "  ") + (budget ? wrapped("  | ", m_overview.limit) : "");
  }

  std::string step() const {
    if (!m_plan.step) {
      return "";
    }
    std::vector<Row> rows;
    for (const StepPart& part : parts_of(*m_plan.step)) {
      const auto columns = static_cast<std::size_t>(std::lround(part.share * k_bar_columns));
      rows.push_back({std::string(part.name), duration_text(part.seconds), fmt::format("{:.1f}%", 100 * part.share),
                      std::string(columns, '#')});
    }
    return aligned(rows, "lrrl") + wrapped("  ", basis_of(m_plan));
  }

  std::string rewrites() const {
    std::string out;
    for (const Overview::Change& change : m_overview.rewrites) {
      out += wrapped("  ", fmt::format("{}: {} -> {}", change.flag, change.from, change.to));
      out += wrapped("      ", change.because);
    }
    return out;
  }

  std::string notes() const {
    std::string out;
    for (const std::string& note : m_overview.notes) {
      out += wrapped("  - ", note);
    }
    return out;
  }

  const Plan& m_plan;
  Overview m_overview;
  std::vector<std::size_t> m_shown;
  Palette m_paint;
};

}  // namespace

std::string plan_as_text(const Plan& plan, const ConfigReport& report, bool uses_colour) {
  return PlanPrinter(plan, report, uses_colour).print();
}

}  // namespace trainplan
