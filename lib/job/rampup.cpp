#include "job/rampup.hpp"

#include <algorithm>
#include <cmath>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::features::rampup {

std::optional<Rampup> parse_rampup(Reader& c) {
  // They are words up to Megatron-LM 0.15, and integers after it.
  const Value::List& words = c.value(flag::rampup_batch_size).list();
  if (words.size() != 3) {
    return std::nullopt;
  }
  const auto start = parse_python_int(words[0].to_string());
  const auto increment = parse_python_int(words[1].to_string());
  const auto samples = parse_python_int(words[2].to_string());
  if (!start || !increment || !samples || std::min({*start, *increment, *samples}) < 1) {
    return std::nullopt;
  }
  return Rampup{*start, *increment, *samples};
}

Rampup rampup_of(Reader& c) {
  if (const std::optional<Rampup> rampup = parse_rampup(c)) {
    return *rampup;
  }
  throw Undecided{};
}

Int pass_size(Reader& c) {
  return c[flag::micro_batch_size] * c[flag::data_parallel_size];
}

Int final_microbatches(Reader& c) {
  const Int first = c[flag::num_microbatches];
  return c.has(flag::rampup_batch_size) ? std::max(first, c[flag::global_batch_size] / pass_size(c)) : first;
}

bool fills_passes(Reader& c, Int batch) {
  return batch % pass_size(c) == 0 || (c.on(flag::decrease_batch_size_if_needed) && batch > pass_size(c));
}

std::vector<BatchChange> batch_changes(Reader& c) {
  const Rampup rampup = rampup_of(c);
  const Int last = c[flag::global_batch_size];
  const double samples_per_size = rampup.samples.real() / ((last - rampup.start) / rampup.increment).real();
  std::vector<BatchChange> changes;
  for (Int consumed = 0; std::ssize(changes) < limits::k_list_items;) {
    const bool is_over = consumed > rampup.samples;
    const double steps = is_over ? 0 : std::floor(consumed.real() / samples_per_size);
    const Int batch = is_over ? last : rampup.start + static_cast<std::int64_t>(steps) * rampup.increment;
    if (consumed + batch > c[flag::train_samples]) {
      break;
    }
    changes.push_back({consumed, batch});
    if (batch == last || !fills_passes(c, batch)) {
      break;
    }
    // With --decrease-batch-size-if-needed, a step takes only the whole passes of its batch.
    const Int taken = batch - batch % pass_size(c);
    const double iterations = std::ceil(((steps + 1) * samples_per_size - consumed.real()) / taken.real());
    consumed += taken * static_cast<std::int64_t>(std::clamp(iterations, 1.0, 1e18));
  }
  return changes;
}

std::vector<Int> training_batches(Reader& c) {
  if (!c.has(flag::rampup_batch_size)) {
    return {c[flag::global_batch_size]};
  }
  std::vector<Int> sizes;
  for (const BatchChange& change : c.on(flag::skip_train) ? std::vector<BatchChange>() : batch_changes(c)) {
    if (fills_passes(c, change.batch)) {
      sizes.push_back(change.batch);
    }
  }
  return sizes;
}

Finding& report_batch(Context& c, Int batch, Int step, std::string_view need) {
  const Int count = batch / pass_size(c);
  const bool is_ramping = batch != c[flag::global_batch_size];
  Finding& finding = c.report(is_ramping ? Flag(flag::rampup_batch_size) : Flag(flag::global_batch_size),
                              "a global batch of {} makes {}, but {}", batch, counted(count.value(), "microbatch"),
                              need);
  return is_ramping ? finding.help(fmt::format("ramp up in multiples of {}", step))
                    : finding.fix_to_multiple(flag::global_batch_size, step);
}

}  // namespace trainplan::features::rampup
