#include "job/batch_schedule.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

/// A number that may end in K, M, B or T. Its fraction is cut off.
std::optional<Int> parse_scaled(std::string_view text) {
  constexpr std::string_view k_suffixes = "kKmMbBtT";
  constexpr double k_scales[] = {1e3, 1e6, 1e9, 1e12};
  constexpr double k_largest = 1e18;
  double scale = 1;
  if (const std::size_t at = text.empty() ? std::string_view::npos : k_suffixes.find(text.back());
      at != std::string_view::npos) {
    scale = k_scales[at / 2];
    text.remove_suffix(1);
  }
  const std::optional<double> number = parse_python_float(text);
  if (!number || !std::isfinite(*number * scale)) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(std::clamp(*number * scale, -k_largest, k_largest));
}

BatchSchedule refused_schedule(std::string fault) {
  return {.fault = std::move(fault)};
}

}  // namespace

BatchSchedule parse_batch_schedule(Reader& c) {
  std::string text(c[flag::step_batch_size_schedule]);
  std::ranges::replace(text, ',', ' ');
  std::vector<BatchChange> stages;
  for (const std::string_view entry : split_words(text)) {
    const std::size_t colon = entry.find(':');
    const std::optional<Int> tokens = parse_scaled(entry.substr(0, colon));
    const auto batch = colon == std::string_view::npos ? std::nullopt : parse_scaled(entry.substr(colon + 1));
    if (!tokens || !batch) {
      return refused_schedule(fmt::format("has '{}', which is not of the form TOKENS:BATCH", abridged(entry)));
    }
    if (*batch < 1) {
      return refused_schedule(fmt::format("has a batch of {}", *batch));
    }
    stages.push_back({*tokens / c[flag::seq_length], *batch});
  }
  std::ranges::sort(stages, {}, &BatchChange::consumed_samples);
  if (stages.empty() || stages.front().consumed_samples != 0) {
    return refused_schedule("does not start at 0 tokens");
  }
  if (const auto twin = std::ranges::adjacent_find(stages, {}, &BatchChange::consumed_samples); twin != stages.end()) {
    return refused_schedule(fmt::format("has two thresholds that both come to {} samples of {} tokens",
                                        twin->consumed_samples, c[flag::seq_length]));
  }
  return {.stages = std::move(stages)};
}

std::vector<BatchChange> scheduled_batches(Reader& c) {
  const std::vector<BatchChange> stages = parse_batch_schedule(c).stages;
  if (stages.empty()) {
    throw Undecided{};
  }
  std::vector<BatchChange> taken = {stages.front()};
  Int iterations = 0;
  for (std::size_t next = 1; next < stages.size(); ++next) {
    const BatchChange last = taken.back();
    const Int samples = round_up(stages[next].consumed_samples - last.consumed_samples, last.batch);
    const Int consumed = last.consumed_samples + samples;
    iterations += samples / last.batch;
    if (c.on(flag::train_iters) ? iterations >= c[flag::train_iters]
                                : c.on(flag::train_samples) && consumed >= c[flag::train_samples]) {
      break;
    }
    while (next + 1 < stages.size() && stages[next + 1].consumed_samples <= consumed) {
      ++next;
    }
    taken.push_back({consumed, stages[next].batch});
  }
  return taken;
}

}  // namespace trainplan
