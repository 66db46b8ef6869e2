#include "report/plan/overview.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.hpp"
#include "base/unicode.hpp"
#include "flags/handles.hpp"
#include "job/rampup.hpp"
#include "report/common/numbers.hpp"
#include "report/common/redactor.hpp"
#include "report/plan/arguments.hpp"
#include "report/plan/stage_view.hpp"
#include "report/plan/step_view.hpp"

namespace trainplan {
namespace {

using Fact = Overview::Fact;
using Tone = Overview::Tone;

constexpr std::size_t k_most_shown_characters = 500;

std::string size_or_mark(const std::optional<std::int64_t>& size) {
  return size ? std::to_string(*size) : "?";
}

/// Joins the parts that can be worked out, and are not empty.
std::string known_parts(const auto&... parts) {
  std::vector<std::string> known{decided(parts).value_or("")...};
  std::erase(known, "");
  return known.empty() ? "not known" : join(known, ", ");
}

Fact model_fact(const Plan& plan, Reader& c) {
  const auto layers = [&] {
    const std::vector<MarkKey> keys = plan.stages ? mark_keys(*plan.stages) : std::vector<MarkKey>();
    const auto noop = std::ranges::find(keys, 'N', &MarkKey::letter);
    return counted(c[flag::num_layers].value(), "layer") +
           (noop == keys.end() ? "" : fmt::format(" ({} noop)", noop->layers));
  };
  const auto experts = [&] {
    return c.on(flag::num_experts)
             ? fmt::format("{} (top {})", counted(c[flag::num_experts].value(), "expert"), c[flag::moe_router_topk])
             : "";
  };
  const auto parameters = [&]() -> std::string {
    if (!plan.parameters) {
      return "";
    }
    const auto [total, active] = *plan.parameters;
    return rounded_count(total) + " parameters" +
           (active == total ? "" : fmt::format(" ({} active)", rounded_count(active)));
  };
  return {"model", known_parts(
                     parameters, layers, [&] { return fmt::format("hidden size {}", c[flag::hidden_size]); },
                     [&] { return counted(c[flag::num_attention_heads].value(), "head"); }, experts,
                     [&] { return fmt::format("sequence length {}", c[flag::seq_length]); },
                     [&] { return std::string(c[flag::params_dtype]); })};
}

std::string nodes_clause(const Plan& plan) {
  if (!plan.launch) {
    return plan.checked->world_size() && plan.checked->is_world_size_guessed ? " (the fewest that the layout allows)"
                                                                             : "";
  }
  const Cluster& cluster = plan.checked->job->launch->cluster;
  const bool is_stated = cluster.nodes == plan.launch->nodes ||
                         cluster.devices_per_node == plan.launch->devices_per_node;
  return fmt::format(", {}on {}{}", is_stated ? "" : "taken to be ", counted(plan.launch->nodes, "node"),
                     plan.launch->nodes > 1 ? fmt::format(" of {}", plan.launch->devices_per_node) : "");
}

Fact devices_fact(const Plan& plan) {
  const ParallelSizes& sizes = plan.parallel;
  const bool has_grid = sizes.tp_x > 1 || sizes.tp_y > 1;
  const std::string grid = fmt::format(" ({} x {})", size_or_mark(sizes.tp_x), size_or_mark(sizes.tp_y));
  return {"devices", fmt::format("{} = tp {}{} x cp {} x dp {} x pp {}{}", size_or_mark(plan.checked->world_size()),
                                 size_or_mark(sizes.tp), has_grid ? grid : "", size_or_mark(sizes.cp),
                                 size_or_mark(sizes.dp), size_or_mark(sizes.pp), nodes_clause(plan))};
}

Fact batch_fact(const Plan& plan, Reader& c) {
  const auto sequences = decided([&] { return counted(features::rampup::final_batch(c).value(), "sequence"); });
  const auto tokens = decided([&] {
    return fmt::format(" ({} tokens)",
                       grouped_digits((features::rampup::final_batch(c) * c[flag::seq_length]).value()));
  });
  const auto split = decided([&] {
    return fmt::format(" = dp {} x {} of {}", size_or_mark(plan.parallel.dp),
                       counted(features::rampup::final_microbatches(c).value(), "microbatch"),
                       c[flag::micro_batch_size]);
  });
  const bool ramps_up = decided([&] {
                          return features::rampup::ramps_up(c) ||
                                 (features::rampup::follows_schedule(c) && scheduled_batches(c).size() > 1);
                        }).value_or(false);
  return {"batch", sequences ? fmt::format("{}{}{}{}", *sequences, tokens.value_or(""), split.value_or(""),
                                           ramps_up ? ", once it has ramped up" : "")
                             : "not known"};
}

std::string epochs_text(double epochs) {
  const std::string number = epochs < 100 ? fmt::format("{:.3g}", epochs) : fmt::format("{:.0f}", epochs);
  return number + (number == "1" ? " epoch" : " epochs");
}

std::string data_text(const training_data::Epochs& epochs) {
  const std::string most = epochs_text(epochs.most);
  const std::string overall = epochs_text(epochs.overall);
  return fmt::format("{} of {} tokens in {} document{}{}", overall, grouped_digits(epochs.tokens),
                     grouped_digits(epochs.documents), epochs.documents == 1 ? "" : "s",
                     most == overall ? "" : fmt::format("; {} of {}", most, epochs.most_repeated));
}

Fact pipeline_fact(const Plan& plan) {
  if (plan.parallel.pp == 1) {
    return {"pipeline", "one stage, so no bubble"};
  }
  if (!plan.schedule) {
    return {"pipeline", "the schedule and its bubble are not worked out"};
  }
  const Schedule& schedule = *plan.schedule;
  const std::string_view name = schedule.kind == Schedule::Kind::dualpipev     ? "DualPipeV"
                                : schedule.kind == Schedule::Kind::interleaved ? "interleaved 1F1B"
                                                                               : "1F1B";
  const auto step = decided([&] { return step_length(schedule, chunk_times(plan)); });
  const std::string if_even = fmt::format(" if all {} take equally long", schedule.chunks > 1 ? "chunks" : "stages");
  const std::string bubble = step ? fmt::format("bubble {}{:.1f}%{}",
                                                schedule.kind == Schedule::Kind::dualpipev ? "up to " : "",
                                                100 * step->bubble, plan.step ? " on the average stage" : if_even)
                                  : "bubble not worked out";
  return {"pipeline", fmt::format("{}, {} stages{}; {}", name, schedule.stages,
                                  schedule.chunks > 1 ? fmt::format(" of {} chunks", schedule.chunks) : "", bubble)};
}

Fact memory_fact(const Plan& plan) {
  const auto fullest = fullest_stage(plan);
  if (!fullest) {
    return {"memory", "see the notes", "not estimated", Tone::doubtful};
  }
  const StageMemory& memory = *plan.stages->at(*fullest).memory;
  const std::string need = fmt::format("{} needs an estimated {}",
                                       plan.stages->size() == 1 ? "each device" : fmt::format("stage {}", *fullest),
                                       gibibytes(memory.peak_bytes));
  if (!plan.budget) {
    return {"memory", need + "; --device-memory SIZE shows whether that fits"};
  }
  const Fit fit = plan.budget->fit_of(memory);
  const bool is_doubtful = fit == Fit::fits && !plan.not_modelled.empty();
  return {"memory",
          fmt::format("{}, and can use {}", need, gibibytes(std::max<std::int64_t>(0, plan.budget->usable_bytes()))),
          std::string(is_doubtful ? "appears to fit" : fit_name(fit)), is_doubtful ? Tone::doubtful : tone_of(fit)};
}

Fact time_fact(const timing::Step& step) {
  return {"time", fmt::format("about {} a step ({} to {}){}", duration_text(step.seconds.total()),
                              duration_text(step.low_seconds), duration_text(step.high_seconds),
                              step.total_seconds ? ", and " + duration_text(*step.total_seconds) + " in all" : "")};
}

Fact speed_fact(const timing::Step& step) {
  return {"speed", fmt::format("{} tokens a second, MFU {:.0f}%", grouped_digits(std::llround(step.tokens_per_second)),
                               100 * step.mfu)};
}

Fact checks_fact(const Plan& plan, const ConfigReport& report) {
  std::vector<std::string> rules;
  for (const ShownFinding& finding : report.findings) {
    if (finding.severity == Severity::warning && std::ranges::count(rules, finding.rule->name) == 0) {
      rules.emplace_back(finding.rule->name);
    }
  }
  const std::string warnings = counted(std::ranges::count(report.findings, Severity::warning, &ShownFinding::severity),
                                       "warning");
  if (!plan.checked->starts_on_stock) {
    return {"checks", join(rules, ", "), "does not start on the stock release", Tone::bad};
  }
  if (!rules.empty()) {
    return {"checks", join(rules, ", "), warnings, Tone::doubtful};
  }
  std::vector<std::string> caveats;
  if (!report.unchecked.empty()) {
    caveats.push_back(counted(std::ssize(report.unchecked), "rule") + " went unchecked");
  }
  if (!plan.checked->ignored.empty()) {
    caveats.push_back("ignoring " + join_prose(plan.checked->ignored, "and"));
  }
  return {"checks", join(caveats, "; "), "no problem found", caveats.empty() ? Tone::good : Tone::plain};
}

std::string members_text(std::span<const std::int32_t> ranks) {
  const std::vector<std::int64_t> all(ranks.begin(), ranks.end());
  if (all.back() - all.front() + 1 == std::ssize(all) || all.size() <= 4) {
    return as_ranges(all);
  }
  return fmt::format("{}, {}, {}, ..., {}", all[0], all[1], all[2], all.back());
}

std::string reach_of(const RankGroups& groups, std::int64_t devices_per_node) {
  std::int64_t most = 1;
  std::int64_t fewest = std::ssize(groups.ranks);
  for (std::size_t index = 0; index < groups.size(); ++index) {
    std::int64_t nodes = 0;
    std::int64_t last = -1;
    for (const std::int32_t rank : groups[index]) {
      nodes += rank / devices_per_node != last ? 1 : 0;
      last = rank / devices_per_node;
    }
    most = std::max(most, nodes);
    fewest = std::min(fewest, nodes);
  }
  return most == 1 ? "inside a node" : fmt::format("across {}{} nodes", fewest < most ? "up to " : "", most);
}

std::vector<Overview::Split> splits_of(const Plan& plan, Reader& c) {
  constexpr std::pair<std::string_view, std::string_view> k_kinds[] = {
    {"tp", "tensor"}, {"tp_x", "tensor x"}, {"tp_y", "tensor y"}, {"cp", "context"},
    {"dp", "data"},   {"pp", "pipeline"},   {"ep", "expert"},     {"expert_dp", "expert data"},
  };
  std::vector<Overview::Split> splits;
  if (!plan.groups) {
    return splits;
  }
  const bool has_experts = decided([&] { return c.on(flag::num_experts); }).value_or(true);
  for (const auto& [kind, name] : k_kinds) {
    const auto groups = std::ranges::find(*plan.groups, kind, &RankGroups::kind);
    if (groups == plan.groups->end() || groups->ranks.size() == groups->size() ||
        (kind == "expert_dp" && !has_experts)) {
      continue;
    }
    // An encoder's groups come first, and can be smaller than the rest.
    const std::size_t size = (*groups)[groups->size() - 1].size();
    std::size_t first = 0;
    while ((*groups)[first].size() != size) {
      ++first;
    }
    splits.push_back({name, size, groups->size(), members_text((*groups)[first]),
                      plan.launch ? reach_of(*groups, plan.launch->devices_per_node) : ""});
  }
  return splits;
}

std::string limit_of(const Plan& plan) {
  const DeviceBudget& budget = *plan.budget;
  const auto is_tight = [&](const Stage& stage) { return stage.memory && budget.fit_of(*stage.memory) == Fit::tight; };
  const std::string tight = plan.stages && std::ranges::any_of(*plan.stages, is_tight)
                              ? fmt::format("; a tight stage has less than {:.3g}% of its peak to spare",
                                            100 * budget.margin)
                              : "";
  return fmt::format("limit: the {}'s {}, less {} of communication buffers and {} of runtime{}",
                     budget.device.name.empty() ? "device" : printable(budget.device.name),
                     gibibytes(budget.device.memory_bytes), gibibytes(budget.communication_bytes),
                     gibibytes(budget.runtime_bytes), tight);
}

std::vector<std::string> notes_of(const Plan& plan, const ConfigReport& report, Reader& c) {
  std::vector<std::string> notes = plan.remarks;
  if (!report.stack_reason.empty()) {
    notes.push_back(
      fmt::format("the stack is chosen by {}; --stack NAME@VERSION sets it", report.reason_for_release()));
  }
  std::set<std::string> needs;
  for (const ShownUnchecked& rule : report.unchecked) {
    needs.insert(rule.needs);
  }
  if (!needs.empty()) {
    notes.push_back(fmt::format("{} went unchecked; that needs {}", counted(std::ssize(report.unchecked), "rule"),
                                join_prose(std::vector(needs.begin(), needs.end()), "and")));
  }
  for (const Flag partial : {flag::recompute_activation_function, flag::recompute_norm}) {
    if (plan.stages && decided([&] { return c.on(partial); }).value_or(false)) {
      notes.push_back(fmt::format("the grid of layers does not mark {}", c.spelling(partial)));
    }
  }
  if (const std::size_t shown = shown_stages(plan).size(); plan.stages && shown < plan.stages->size()) {
    notes.push_back(
      fmt::format("only {} of the {} stages are shown; the JSON plan has all", shown, plan.stages->size()));
  }
  return notes;
}

}  // namespace

Tone tone_of(Fit fit) {
  return fit == Fit::fits ? Tone::good : fit == Fit::tight ? Tone::doubtful : Tone::bad;
}

Overview overview_of(const Plan& plan, const ConfigReport& report) {
  const Resolution& state = plan.checked->resolution;
  const Redactor redactor(*state.job->launch);
  // Cutting first could leave the start of a secret.
  const auto safe = [&](std::string_view text) {
    return printable(abridged(redactor.text(text), k_most_shown_characters));
  };
  Reader c(state);
  Overview overview{
    .source = safe(report.source),
    .stack = fmt::format("{} {}", report.stack->name, report.stack->version),
    .facts = {model_fact(plan, c), devices_fact(plan), batch_fact(plan, c), pipeline_fact(plan), memory_fact(plan),
              checks_fact(plan, report)},
    .splits = splits_of(plan, c),
    .limit = plan.budget ? limit_of(plan) : "",
  };
  if (plan.step) {
    overview.facts.insert(overview.facts.end() - 1, {time_fact(*plan.step), speed_fact(*plan.step)});
  }
  if (plan.epochs) {
    const auto batch = std::ranges::find(overview.facts, "batch", &Fact::label);
    overview.facts.insert(batch + 1, {"data", safe(data_text(*plan.epochs))});
  }
  for (const Rewritten* rewrite : notable_rewrites(state)) {
    overview.rewrites.push_back({std::string(c.spelling(rewrite->flag)), safe(state.parsed(rewrite->flag).to_string()),
                                 safe(rewrite->after.to_string()), rewrite->step->info.why});
  }
  for (const std::string& note : notes_of(plan, report, c)) {
    overview.notes.push_back(safe(note));
  }
  return overview;
}

}  // namespace trainplan
