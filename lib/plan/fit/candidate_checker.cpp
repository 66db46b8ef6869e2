#include "plan/fit/candidate_checker.hpp"

#include <algorithm>

#include "check/flag_words.hpp"
#include "flags/handles.hpp"
#include "plan/fit/memory_options.hpp"

namespace trainplan::fit {
namespace {

/// Flags that tune how one kind of layout runs and leave the results alone. They stay until a rule objects to them.
constexpr Flag k_tuning_flags[] = {
  flag::tp_comm_overlap,
  flag::use_ascend_mc2,
  flag::use_ascend_coc,
  flag::coc_mode,
  flag::coc_parallel_num,
  flag::coc_fused_kernel,
  flag::enable_overlap_ag_with_matmul,
  flag::enable_overlap_matmul_with_rs,
  flag::enable_backward_overlap_ag_with_matmul,
  flag::mla_up_proj_tp_overlap,
  flag::mla_swap_core_attn_out,
  flag::distribute_saved_activations,
  flag::cp_window_size,
  flag::context_parallel_kv_cache_policy,
  flag::context_parallel_cache_interval,
  flag::use_ulysses_allgather_kv,
  flag::use_cp_send_recv_overlap,
  flag::use_fused_ring_attention_update,
  flag::hierarchical_context_parallel_sizes,
  flag::cp_comm_type,
  flag::overlap_p2p_comm_warmup_flush,
  flag::optimize_send_recv_comm,
  flag::defer_embedding_wgrad_compute,
  flag::dualpipev_dw_detach,
  flag::overlap_param_gather_with_optimizer_step,
  flag::num_distributed_optimizer_instances,
  flag::use_tp_pp_dp_mapping,
  flag::moe_unperm2_mem_optim_swap,
  flag::moe_alltoall_overlap_comm,
  flag::moe_allgather_overlap_comm,
  flag::moe_fb_overlap,
  flag::moe_tp_extend_ep,
  flag::overlap_moe_expert_parallel_comm,
  flag::delay_wgrad_compute,
  flag::ep_overlap_early_attn_memory_release,
  flag::high_priority_a2a_comm_stream,
};

/// The sizes that the search sets, and what the stack works out from them.
constexpr Flag k_layout_values[] = {
  flag::tensor_model_parallel_size,
  flag::pipeline_model_parallel_size,
  flag::context_parallel_size,
  flag::expert_model_parallel_size,
  flag::expert_tensor_parallel_size,
  flag::tp_2d,
  flag::tp_x,
  flag::tp_y,
  flag::sequence_parallel,
  flag::context_parallel_algo,
  flag::ulysses_degree_in_cp,
  flag::micro_batch_size,
  flag::noop_layers,
  flag::hybrid_layer_pattern,
  flag::data_parallel_size,
  flag::virtual_pipeline_model_parallel_size,
  flag::transformer_pipeline_model_parallel_size,
  flag::num_microbatches,
  flag::eval_micro_batch_size,
  flag::padded_vocabulary,
};

bool involves(const Finding& finding, Flag flag) {
  return finding.flag == flag || std::ranges::count(finding.named, flag) > 0 ||
         std::ranges::count(finding.reads, flag) > 0;
}

std::ptrdiff_t times_raised(const Resolution& state, const Finding& finding) {
  return std::ranges::count(state.findings, finding.step, &Finding::step);
}

}  // namespace

bool depends_on_layout(const Finding& finding) {
  const auto any_of = [&](std::span<const Flag> flags) {
    return std::ranges::any_of(flags, [&](Flag flag) { return involves(finding, flag); });
  };
  return any_of(k_layout_values) || any_of(split_flags()) || any_of(k_tuning_flags) || any_of(memory_option_flags());
}

CandidateChecker::CandidateChecker(const Checked& checked, const CheckOptions& options, const Request& request,
                                   const BaseJob& base, const JobFlags& job_flags)
    : m_checked(checked), m_options(options), m_request(request), m_base(base), m_job_flags(job_flags) {
  for (const Diagnostic& diagnostic : checked.diagnostics) {
    if (diagnostic.severity != Severity::error) {
      m_known.emplace_back(diagnostic.rule, diagnostic.severity);
    }
  }
  // What is found and not reported has been suppressed by a comment, or may not hold for the job's code. A layout is
  // still held to the stock code where the user's own keeps to it.
  for (const Finding& finding : checked.resolution.findings) {
    if (std::ranges::count(checked.diagnostics, &finding.step->info, &Diagnostic::rule) == 0) {
      m_known.emplace_back(&finding.step->info, finding.step->info.severity);
    }
  }
}

bool CandidateChecker::objects_to(const RuleInfo& rule, Severity severity) const {
  return severity != Severity::note && !m_checked.ignores(rule) &&
         std::ranges::count(m_known, std::pair(&rule, severity)) == 0 &&
         (severity == Severity::error || std::ranges::count(m_request.allowed, rule.name) == 0);
}

CandidateChecker::Findings CandidateChecker::objections_in(const Resolution& state) const {
  Findings objections;
  for (const Finding& finding : state.findings) {
    if (objects_to(finding.step->info, finding.step->info.severity)) {
      objections.push_back(&finding);
    }
  }
  return objections;
}

std::vector<Flag> CandidateChecker::droppable_for(const Finding& finding, const Resolution& state) const {
  std::vector<Flag> flags;
  for (const Flag tuning : k_tuning_flags) {
    if (involves(finding, tuning) && state.is_given(tuning) && m_job_flags.may_change(tuning)) {
      flags.insert(finding.flag == tuning ? flags.begin() : flags.end(), tuning);
    }
  }
  return flags;
}

/// Removes one tuning flag that clears the first objection, unless another objection is past such help.
bool CandidateChecker::drop_cause(const Findings& objections, Resolution& state) const {
  if (std::ranges::any_of(objections, [&](const Finding* finding) { return droppable_for(*finding, state).empty(); })) {
    return false;
  }
  const Finding& first = *objections.front();
  for (const Flag tuning : droppable_for(first, state)) {
    Edits edits = state.edits;
    merge(edits, {{tuning, Value()}});
    if (Resolution after = resolve(*m_checked.job, edits); times_raised(after, first) < times_raised(state, first)) {
      state = std::move(after);
      return true;
    }
  }
  return false;
}

std::optional<Figures> CandidateChecker::measure(const Resolution& state) const {
  Reader c(state);
  const memory::Assessment assessment = memory::assess(c, m_request.device);
  if (!assessment.estimate || !m_base.is_same_model(assessment.model, assessment.estimate->schedule)) {
    return std::nullopt;
  }
  return decided([&] { return figures_of(c, assessment, m_request.device); });
}

void CandidateChecker::record(const Findings& objections) {
  const bool are_warnings = std::ranges::none_of(
    objections, [](const Finding* finding) { return finding->step->info.severity == Severity::error; });
  const Step* previous = nullptr;
  for (const Finding* finding : objections) {
    Obstacle& obstacle = m_obstacles[finding->step->info.name];
    obstacle.rule = &finding->step->info;
    obstacle.candidates += finding->step != previous ? 1 : 0;
    obstacle.can_be_allowed = obstacle.can_be_allowed || are_warnings;
    previous = finding->step;
  }
}

std::optional<Candidate> CandidateChecker::try_out(const Edits& edits) {
  ++m_candidates_checked;
  Resolution state = resolve(*m_checked.job, edits);
  for (Findings objections; !(objections = objections_in(state)).empty();) {
    if (!drop_cause(objections, state)) {
      record(objections);
      return std::nullopt;
    }
  }
  const std::optional<Figures> figures = measure(state);
  return figures ? std::optional(Candidate{std::move(state.edits), *figures}) : std::nullopt;
}

bool CandidateChecker::accepts_step(const Resolution& before, const Resolution& after) {
  Findings objections = objections_in(after);
  std::erase_if(objections, [&](const Finding* finding) {
    return times_raised(before, *finding) > 0 || !droppable_for(*finding, after).empty();
  });
  record(objections);
  return objections.empty();
}

std::optional<Proposal> CandidateChecker::confirm(const Candidate& candidate) {
  auto launch = std::make_unique<Launch>(edited_launch(*m_checked.job, candidate.edits));
  Checked checked = check_launch(*launch, m_options);
  if (&checked.stack() != &m_checked.stack()) {
    // The flag that gave the stack away has gone, but the job still runs there.
    CheckOptions options = m_options;
    options.stack = fmt::format("{}@{}", m_checked.stack().name, m_checked.stack().version);
    checked = check_launch(*launch, options);
  }
  const bool is_clean = std::ranges::none_of(
    checked.diagnostics, [&](const Diagnostic& finding) { return objects_to(*finding.rule, finding.severity); });
  const std::optional<Figures> figures = is_clean ? measure(checked.resolution) : std::nullopt;
  if (!figures || figures->excess_bytes() > candidate.figures.excess_bytes()) {
    return std::nullopt;
  }
  std::vector<SideEffect> effects = side_effects_of(m_checked, candidate.edits, checked);
  return Proposal{.edits = candidate.edits,
                  .launch = std::move(launch),
                  .checked = std::move(checked),
                  .figures = *figures,
                  .moves_weights = moves_weights(m_checked, candidate.edits),
                  .side_effects = std::move(effects)};
}

std::vector<Obstacle> CandidateChecker::obstacles() const {
  std::vector<Obstacle> obstacles;
  obstacles.reserve(m_obstacles.size());
  for (const auto& entry : m_obstacles) {
    obstacles.push_back(entry.second);
  }
  std::ranges::stable_sort(obstacles, std::greater(), &Obstacle::candidates);
  return obstacles;
}

}  // namespace trainplan::fit
