#include <algorithm>
#include <map>

#include "report/common/numbers.hpp"
#include "report/plan/html/sections.hpp"
#include "report/plan/step_view.hpp"

namespace trainplan::html {
namespace {

constexpr double k_most_drawn_passes = 20'000;
/// In the picture's own units, which are pixels at its full size.
constexpr double k_picture_width = 1072;
constexpr double k_stage_label_width = 72;
/// The narrowest passes that get a gap between them, and their microbatch's number.
constexpr double k_separate_width = 4;
constexpr double k_numbered_width = 10;

double pass_count(const Schedule& schedule) {
  return 2 * static_cast<double>(schedule.stages) * static_cast<double>(schedule.chunks) *
         static_cast<double>(schedule.microbatches);
}

/// The whole step if its passes are wide enough to number, and otherwise one with fewer microbatches.
Schedule drawn_part(const Schedule& whole) {
  if (pass_count(whole) <= k_most_drawn_passes &&
      step_length(whole).length * k_numbered_width <= k_picture_width - k_stage_label_width) {
    return whole;
  }
  return whole.shortened();
}

/// The mean length of a forward pass.
double usual_forward(const Timeline& timeline) {
  double total = 0;
  double count = 0;
  for (const std::vector<TimedPass>& stage : timeline.stages) {
    for (const TimedPass& timed : stage) {
      total += timed.pass.is_forward ? timed.end - timed.start : 0;
      count += timed.pass.is_forward ? 1 : 0;
    }
  }
  return total / count;
}

std::string timeline_svg(const Schedule& schedule, const Timeline& timeline) {
  const double unit = (k_picture_width - k_stage_label_width) / timeline.length;
  const double usual_width = unit * usual_forward(timeline);
  const bool is_dense = usual_width < k_separate_width;
  const int pitch = schedule.stages <= 8 ? 26 : 18;
  std::string lanes;
  std::string numbers;
  // One path for each look keeps a pass down to some 25 bytes.
  std::map<std::pair<bool, std::int32_t>, std::string> paths;
  int top = 0;
  for (const std::vector<TimedPass>& stage : timeline.stages) {
    const int baseline = top + pitch / 2 + 3;
    lanes += fmt::format(R"(<text class="stage" y="{}">stage {}</text>)", baseline + 1, top / pitch);
    lanes += fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}"/>)", k_stage_label_width, top,
                         k_picture_width - k_stage_label_width, pitch - 2);
    for (const TimedPass& timed : stage) {
      const double left = k_stage_label_width + timed.start * unit;
      const double width = std::max(0.0, (timed.end - timed.start) * unit - (is_dense ? 0 : 1));
      paths[{timed.pass.is_forward, timed.pass.chunk}] += fmt::format("M{0:.2f} {1}h{2:.2f}v{3}h-{2:.2f}z", left, top,
                                                                      width, pitch - 2);
      if (usual_width >= k_numbered_width && width + 1 >= k_numbered_width) {
        numbers += fmt::format(R"(<text x="{:.1f}" y="{}">{}</text>)", left + width / 2, baseline,
                               timed.pass.microbatch);
      }
    }
    top += pitch;
  }
  for (const auto& [look, outline] : paths) {
    const double depth = look.second / static_cast<double>(std::max<std::int64_t>(1, schedule.chunks - 1));
    lanes += fmt::format(R"(<path class="{}" opacity="{:.2f}" d="{}"/>)", look.first ? "forward" : "backward",
                         1 - 0.55 * depth, outline);
  }
  return fmt::format(
    R"(<svg class="{}" viewBox="0 0 {} {}" role="img" aria-label="Each stage's passes over time">{}{}</svg>)",
    is_dense ? "dense" : "", k_picture_width, top, lanes, numbers);
}

std::string captioned_timeline(const Schedule& whole, const ChunkTimes& times) {
  if (pass_count(whole.shortened()) > k_most_drawn_passes) {
    return R"(<p class="soft">This schedule has too many passes to draw.</p>)";
  }
  const Schedule drawn = drawn_part(whole);
  const Timeline timeline = time_passes(drawn, times);
  std::string caption = times.empty()
                          ? "Time runs to the right. A backward pass is drawn twice as long as a forward pass."
                          : fmt::format("Time runs to the right, for {}. Each pass has its estimated length.",
                                        duration_text(timeline.length));
  caption += drawn.chunks > 1 ? " Later chunks are fainter." : "";
  if (drawn.microbatches < whole.microbatches) {
    caption += fmt::format(
      " The picture has {} of the step's {} microbatches: the rest lengthen its middle, and add no waiting.",
      drawn.microbatches, whole.microbatches);
  }
  return fmt::format(R"(<div class="scroll">{}</div><p class="legend">{}{}{}</p><p class="soft">{}</p>)",
                     timeline_svg(drawn, timeline), legend_entry("forward", "forward"),
                     legend_entry("backward", "backward"), legend_entry("", "waiting"), caption);
}

}  // namespace

std::string schedule_picture(const Plan& plan) {
  if (!plan.schedule || plan.schedule->stages == 1) {
    return "";
  }
  return decided([&] { return captioned_timeline(*plan.schedule, chunk_times(plan)); }).value_or("");
}

}  // namespace trainplan::html
