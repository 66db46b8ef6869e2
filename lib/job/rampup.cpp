#include "job/rampup.hpp"

#include <algorithm>
#include <cmath>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/during.hpp"

namespace trainplan::features::rampup {

bool ramps_up(Reader& c) {
  return !c.is_since(release::megatron(0, 18)) && c.has(flag::rampup_batch_size);
}

bool follows_schedule(Reader& c) {
  return c.has(flag::step_batch_size_schedule);
}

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
  const Int samples = c[flag::micro_batch_size] * c[flag::data_parallel_size];
  // The ranks that share a tensor-parallel slice of the weights each take samples of their own.
  return c.is_given(flag::tensor_parallel_num_weight_shards)
           ? samples * (c[flag::tensor_parallel_num_weight_shards] / c[flag::tensor_model_parallel_size])
           : samples;
}

std::string pass_described(Reader& c) {
  const Int shards = pass_size(c) / (c[flag::micro_batch_size] * c[flag::data_parallel_size]);
  return fmt::format("{} (micro batch {} x DP {}{})", pass_size(c), c[flag::micro_batch_size],
                     c[flag::data_parallel_size], shards > 1 ? fmt::format(" x {} weight shards", shards) : "");
}

Int final_batch(Reader& c) {
  return follows_schedule(c) ? std::ranges::max(scheduled_batches(c), {}, &BatchChange::batch).batch
                             : c[flag::global_batch_size];
}

Int final_microbatches(Reader& c) {
  const Int first = c[flag::num_microbatches];
  return ramps_up(c) || follows_schedule(c) ? std::max(first, final_batch(c) / pass_size(c)) : first;
}

bool fills_passes(Reader& c, Int batch) {
  return batch % pass_size(c) == 0 || (c.on(flag::decrease_batch_size_if_needed) && batch > pass_size(c));
}

std::vector<BatchChange> batch_changes(Reader& c) {
  if (follows_schedule(c)) {
    std::vector<BatchChange> changes = scheduled_batches(c);
    const auto stop = std::ranges::find_if(changes, [&](const BatchChange& to) { return !fills_passes(c, to.batch); });
    changes.erase(stop == changes.end() ? stop : stop + 1, changes.end());
    return changes;
  }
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
  if (!ramps_up(c) && !follows_schedule(c)) {
    return {c[flag::global_batch_size]};
  }
  std::vector<Int> sizes;
  for (const BatchChange& change : runs(c, During::training) ? batch_changes(c) : std::vector<BatchChange>()) {
    if (fills_passes(c, change.batch)) {
      sizes.push_back(change.batch);
    }
  }
  return sizes;
}

Finding& report_batch(Context& c, Int batch, Int step, std::string_view need) {
  const Int count = batch / pass_size(c);
  if (follows_schedule(c)) {
    return c
      .report(flag::step_batch_size_schedule, "the scheduled batch of {} makes {}, but {}", batch,
              counted(count.value(), "microbatch"), need)
      .help(fmt::format("make every batch of the schedule a multiple of {}", step));
  }
  const bool is_ramping = batch != c[flag::global_batch_size];
  Finding& finding = c.report(is_ramping ? Flag(flag::rampup_batch_size) : Flag(flag::global_batch_size),
                              "a global batch of {} makes {}, but {}", batch, counted(count.value(), "microbatch"),
                              need);
  return is_ramping ? finding.help(fmt::format("ramp up in multiples of {}", step))
                    : finding.fix_to_multiple(flag::global_batch_size, step);
}

}  // namespace trainplan::features::rampup
