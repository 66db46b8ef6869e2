#include <algorithm>

#include "base/text.hpp"
#include "report/common/numbers.hpp"
#include "report/plan/html/sections.hpp"
#include "report/plan/overview.hpp"
#include "report/plan/stage_view.hpp"

namespace trainplan::html {
namespace {

/// A chunk of up to this many layers stays on one line, and the grid scrolls if it must.
constexpr std::size_t k_short_chunk_layers = 4;

std::string layer_cells(const Chunk& chunk) {
  const std::vector<std::string> marks = layer_marks(chunk);
  std::string out;
  for (std::size_t index = 0; index < marks.size(); ++index) {
    std::string classes;
    for (const char letter : marks[index]) {
      classes.append(classes.empty() ? "" : " ").append(1, letter);
    }
    out += marks[index].empty()
             ? fmt::format("<i>{}</i>", chunk.layers[index])
             : fmt::format(R"(<i class="{}">{}<b>{}</b></i>)", classes, chunk.layers[index], marks[index]);
  }
  return fmt::format(R"(<td><div class="cells">{}</div>)", marks.empty() ? "<small>none</small>" : out);
}

std::string stacked_bar(const StageMemory& memory, const std::optional<DeviceBudget>& budget, std::int64_t scale) {
  const auto percent = [&](std::int64_t bytes) {
    return std::clamp(100 * static_cast<double>(bytes) / static_cast<double>(scale), 0.0, 100.0);
  };
  std::string out = R"(<td class="wide"><div class="bar">)";
  for (const MemoryPart& part : k_memory_parts) {
    const std::int64_t bytes = memory.breakdown.*part.bytes;
    out += fmt::format(R"(<i class="{0}" style="width:{1:.2f}%" title="{0}: {2}"></i>)", part.name, percent(bytes),
                       gibibytes(bytes));
  }
  return out + (budget ? fmt::format(R"(<b style="left:{:.2f}%"></b>)", percent(budget->usable_bytes())) : "") +
         "</div>";
}

std::string figure_cell(std::string_view figure) {
  return fmt::format(R"(<td class="n">{})", figure);
}

}  // namespace

std::string layer_grid(const Plan& plan) {
  std::string rows;
  std::size_t chunks = 0;
  std::size_t most_layers = 0;
  for (const std::size_t stage : shown_stages(plan)) {
    rows += fmt::format("<tr><th>stage {}", stage);
    for (const Chunk& chunk : plan.stages->at(stage).chunks) {
      rows += layer_cells(chunk);
      most_layers = std::max(most_layers, chunk.layers.size());
    }
    rows += "\n";
    chunks = std::max(chunks, plan.stages->at(stage).chunks.size());
  }
  if (rows.empty()) {
    return "";
  }
  std::string heading = chunks > 1 ? "<tr><td>" : "";
  for (std::size_t chunk = 0; chunks > 1 && chunk < chunks; ++chunk) {
    heading += fmt::format("<th>chunk {}", chunk);
  }
  std::string legend;
  for (const MarkKey& key : mark_keys(*plan.stages)) {
    const std::string letter(key.letter == '.' ? 0 : 1, key.letter);
    legend += legend_entry(letter, fmt::format("{} ({})", key.meaning, counted(key.layers, "layer")), letter);
  }
  return fmt::format(R"(<div class="scroll"><table class="layers{}">{}{}</table></div><p class="legend">{}</p>)",
                     most_layers <= k_short_chunk_layers ? " short" : "", heading, rows, legend);
}

std::string memory_bars(const Plan& plan) {
  const auto fullest = fullest_stage(plan);
  if (!fullest) {
    return "";
  }
  const std::vector<Stage>& stages = *plan.stages;
  const std::optional<DeviceBudget>& budget = plan.budget;
  const bool uses_host = pins_host_memory(plan);
  const std::int64_t scale = bar_scale(plan);
  std::string rows = fmt::format(R"(<tr><td><th class="n">parameters<td><th class="n">peak{}{})",
                                 budget ? R"(<th class="n">free<td>)" : "",
                                 uses_host ? R"(<th class="n">on host)" : "");
  for (const std::size_t stage : shown_stages(plan)) {
    const StageMemory& memory = *stages[stage].memory;
    rows += fmt::format("\n<tr><th>stage {}", stage);
    rows += figure_cell(stages[stage].parameters ? rounded_count(*stages[stage].parameters) : "?");
    rows += stacked_bar(memory, budget, scale) + figure_cell(gibibytes(memory.peak_bytes));
    if (budget) {
      const Fit fit = budget->fit_of(memory);
      rows += figure_cell(gibibytes(budget->headroom_bytes(memory)));
      rows += fmt::format(R"(<td class="{}">{})", tone_name(tone_of(fit)), fit_name(fit));
    }
    rows += uses_host ? figure_cell(gibibytes(memory.pinned_host_bytes)) : "";
  }
  std::string legend = fmt::format(R"(<span class="soft">stage {}:</span>)", *fullest);
  for (const MemoryPart& part : k_memory_parts) {
    legend += legend_entry(part.name,
                           fmt::format("{} {}", part.name, gibibytes(stages[*fullest].memory->breakdown.*part.bytes)));
  }
  return fmt::format(R"(<div class="scroll"><table>{}</table></div><p class="legend">{}</p>)", rows, legend);
}

}  // namespace trainplan::html
