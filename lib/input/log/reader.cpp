#include "input/log/reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/number.hpp"
#include "base/text.hpp"
#include "input/log/digest.hpp"
#include "input/log/printed_arguments.hpp"

namespace trainplan::log {
namespace {

constexpr std::string_view k_good_log =
  "------ arguments ------\n"
  "  world_size ...................................... 8\n"
  "------ end of arguments ------\n"
  "Traceback (most recent call last):\n"
  "OSError: try again\n"
  " iteration 1/ 9 | elapsed time per iteration (ms): 812.5 |\n";

constexpr RuleInfo k_run_failed{
  .name = "run-failed",
  .why =
    "A log shows an exception, or that the job was stopped, with no training step after it. Of many, this is "
    "the first that does not merely follow from another rank's.",
  .upstream = "the job's log",
  .bad = "Traceback (most recent call last):\nAssertionError: no data\n",
  .good = k_good_log,
  .example_file = "job.log",
};

constexpr RuleInfo k_run_out_of_memory{
  .name = "run-out-of-memory",
  .why = "A log shows that a device ran out of memory.",
  .upstream = "the job's log",
  .bad = "Traceback (most recent call last):\nRuntimeError: NPU out of memory. Tried to allocate 2.00 GiB\n",
  .good = k_good_log,
  .example_file = "job.log",
};

constexpr const RuleInfo* k_log_rules[] = {&k_run_failed, &k_run_out_of_memory};

/// What the other ranks and the launcher raise once one rank has died.
constexpr std::string_view k_consequences[] = {"ChildFailedError",  "SignalException", "DistBackendError",
                                               "DistNetworkError",  "DistStoreError",  "Connection reset",
                                               "Connection closed", "BrokenPipeError", "EOFError"};
constexpr std::string_view k_archives[] = {".gz", ".xz", ".zst", ".bz2", ".zip"};
constexpr std::size_t k_most_quoted_characters = 300;
constexpr double k_mebibyte = 1 << 20;
/// Above this, a number in a log is damage.
constexpr double k_most_count = 1e12;

using LinesByKind = std::map<LineKind, std::vector<Location>>;

std::int64_t count_after(std::string_view line, std::string_view label) {
  return std::llround(std::min(number_after(line, label).value_or(0), k_most_count));
}

void read_steps(std::span<const Location> lines, Run& run) {
  run.logged_steps = lines.size();
  if (lines.size() < 2) {
    return;
  }
  run.step_batch = count_after(lines.back().text(), "global batch size:");
  std::vector<double> seconds;
  // The first includes the start-up.
  for (const Location& line : lines.subspan(1)) {
    const double milliseconds = number_after(line.text(), "elapsed time per iteration (ms):").value_or(0);
    if (milliseconds > 0 && count_after(line.text(), "global batch size:") == run.step_batch) {
      seconds.push_back(std::min(milliseconds, k_most_count) / 1000);
    }
  }
  if (!seconds.empty()) {
    std::ranges::sort(seconds);
    run.step_seconds = seconds[(seconds.size() - 1) / 2];
  }
}

/// A size such as `1.50 GiB`, which has the label before it or after it.
double size_beside(std::string_view text, std::string_view label) {
  const std::size_t at = text.find(label);
  if (at == std::string_view::npos) {
    return 0;
  }
  std::vector<std::string_view> words = split_words(label.starts_with(' ') ? text.substr(0, at)
                                                                           : text.substr(at + label.size()));
  if (label.starts_with(' ') && words.size() > 2) {
    words.erase(words.begin(), words.end() - 2);
  }
  const double number = words.size() < 2 ? 0 : std::min(number_after(words[0], "").value_or(0), k_most_count);
  return number == 0 ? 0
                     : number * (words[1].starts_with("GiB")   ? 1024 * k_mebibyte
                                 : words[1].starts_with("MiB") ? k_mebibyte
                                                               : 0);
}

/// PyTorch has worded it in three ways.
Run::OutOfMemory shortage_in(std::string_view text) {
  return {
    .is_npu = contains(text, "NPU"),
    .capacity_bytes = std::max({size_beside(text, "total capacity of "), size_beside(text, "total capacty of "),
                                size_beside(text, " total capacity;")}),
    .needed_bytes = size_beside(text, "Tried to allocate ") +
                    std::max(size_beside(text, " already allocated"), size_beside(text, " is allocated by PyTorch"))};
}

bool is_out_of_memory(const Location& line) {
  return contains(line.text(), "CUDA out of memory") || contains(line.text(), "NPU out of memory");
}

bool is_consequence(const Location& line) {
  return std::ranges::any_of(k_consequences, [&](std::string_view sign) { return contains(line.text(), sign); });
}

void read_failure(LinesByKind& lines, Run& run) {
  // The first cause is wanted. An ending says more than the exceptions that follow from it.
  std::vector<Location> causes = lines[LineKind::exception];
  const auto consequences = std::ranges::stable_partition(causes, std::not_fn(is_consequence));
  causes.insert(consequences.begin(), lines[LineKind::ending].begin(), lines[LineKind::ending].end());
  std::ranges::stable_partition(causes, is_out_of_memory);
  if (causes.empty()) {
    return;
  }
  const Location line = causes.front();
  const bool is_ending = kind_of(line.text()) == LineKind::ending;
  const std::string_view said = is_ending ? ending_in(line.text()) : exception_in(line.text());
  const Location where = line.file->span(static_cast<std::size_t>(said.data() - line.file->text.data()), said.size());
  const std::string_view when = run.logged_steps > 0 ? "during training" : "before it logged a step";
  if (is_out_of_memory(line)) {
    const auto [is_npu, capacity, needed] = run.out_of_memory.emplace(shortage_in(said));
    run.failure.emplace(k_run_out_of_memory, where, fmt::format("a device ran out of memory {}", when));
    if (capacity > 0) {
      run.failure->notes.push_back(
        fmt::format("its tensors would have come to {}, and it has {}", format_bytes(needed), format_bytes(capacity)));
    }
    run.failure->help = "`trainplan fit`, on this log, searches for layouts that fit";
    return;
  }
  run.failure.emplace(k_run_failed, where,
                      fmt::format("the job died {}: {}", when, abridged(said, k_most_quoted_characters)));
  const std::vector<Location>& frames = lines[LineKind::frame];
  const auto next = std::ranges::upper_bound(frames, line.offset, {}, &Location::offset);
  if (!is_ending && next != frames.begin()) {
    run.failure->related.push_back({*std::prev(next), "the last frame before it"});
  }
}

}  // namespace

void read_log(std::string_view bytes, Input& input) {
  Digest digest;
  digest.feed(bytes);
  std::string text;
  std::vector<std::uint32_t> numbers;
  for (const Line& line : digest.lines()) {
    text.append(line.text).push_back('\n');
    numbers.push_back(line.number);
  }
  const SourceFile& file = input.sources.add_excerpt(input.path, std::move(text), std::move(numbers));
  LinesByKind lines;
  for (const std::uint32_t start : file.line_starts) {
    const Location line = file.span(start, file.span(start, 0).line_text().size());
    lines[kind_of(line.text())].push_back(line);
  }

  const auto run = std::make_shared<Run>();
  read_steps(lines[LineKind::iteration], *run);
  read_failure(lines, *run);
  for (const Location& line : lines[LineKind::memory]) {
    run->peaks.push_back(
      {count_after(line.text(), "[Rank "), count_after(line.text(), "(after "),
       k_mebibyte * std::min(number_after(line.text(), "max allocated:").value_or(0), k_most_count)});
  }
  for (const Location& line : lines[LineKind::vocabulary]) {
    const std::int64_t size = count_after(line.text(), "(size:");
    run->tokenizer_size = size > 0 ? std::optional(size) : std::nullopt;
  }

  Launch launch{.run = run};
  if (!lines[LineKind::block_end].empty() && !lines[LineKind::argument].empty()) {
    launch.where = lines[LineKind::block_start].front();
    read_arguments(lines[LineKind::argument], launch, *run);
  } else if (run->failure) {
    launch.where = run->failure->primary.where;
    launch.is_unreadable = true;
    run->failure->notes.emplace_back(
      "the log has no whole block of arguments, which rank 0 prints once they are valid, so no flag was checked");
  } else if (std::ranges::any_of(k_archives, [&](std::string_view ending) { return input.path.ends_with(ending); })) {
    input.declined = "it is compressed; unpack it into `trainplan check -`";
    return;
  } else {
    input.declined = lines[LineKind::block_start].empty()
                       ? "it is a log with neither a failure nor the block of arguments, which rank 0 prints"
                       : "it is a log whose block of arguments is cut off";
    return;
  }
  input.launches.push_back(std::move(launch));
}

std::span<const RuleInfo* const> rules() {
  return k_log_rules;
}

}  // namespace trainplan::log
