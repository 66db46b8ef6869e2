#include "plan/fit/layouts.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::fit {
namespace {

/// Each takes microseconds to rank. A model of 512 experts on 65,536 devices has a third as many.
constexpr std::size_t k_most_layouts = 2'000'000;
/// Each holds its edits, so these bound the memory.
constexpr std::size_t k_most_stage_layouts = 100'000;

// The job's own size is tried even if it lies beyond these.
constexpr std::int64_t k_most_tp = 64;
constexpr std::int64_t k_most_micro_batch = 16;
constexpr std::int64_t k_most_hybrid_ulysses = 8;
constexpr std::int64_t k_fewest_cp_tokens = 1024;

constexpr Flag k_tp_2d_flags[] = {flag::tp_2d, flag::tp_x, flag::tp_y};

void refuse_beyond(std::size_t most, std::size_t count, std::string_view things) {
  if (count > most) {
    throw Error(fmt::format("this job has more {} than the limit of {}; --keep narrows the search", things, most));
  }
}

std::int64_t whole(double size) {
  return std::llround(size);
}

double real(std::int64_t size) {
  return static_cast<double>(size);
}

bool divides(double part, double total) {
  return std::fmod(total, part) == 0;
}

std::vector<std::int64_t> divisors_of(std::int64_t number, std::int64_t most, std::int64_t own = 0) {
  std::vector<std::int64_t> divisors;
  for (std::int64_t divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) {
      divisors.push_back(divisor);
    }
  }
  if (own > most && number % own == 0) {
    divisors.push_back(own);
  }
  return divisors;
}

/// Builds the stage layouts one choice at a time. Each step gives every variant of what the steps before have chosen.
class StageLayoutBuilder {
public:
  StageLayoutBuilder(const BaseJob& base, const JobFlags& job_flags, SideEffectFilter& filter)
      : m_base(base), m_work(base.work), m_job_flags(job_flags), m_filter(filter) {}

  std::vector<StageLayout> all() {
    m_next = {StageLayout()};
    for (const auto step : {&StageLayoutBuilder::choose_tp, &StageLayoutBuilder::choose_cp,
                            &StageLayoutBuilder::choose_ep, &StageLayoutBuilder::choose_micro_batch}) {
      for (const StageLayout& chosen : std::exchange(m_next, {})) {
        (this->*step)(chosen);
      }
    }
    return std::move(m_next);
  }

private:
  /// A pinned flag rules out the choices that need it changed, and not those that merely go well with that.
  void offer(StageLayout stage_layout, const Edits& needs, const Edits& companions = {}) {
    if (const std::optional<Edits> edits = m_job_flags.needed(needs)) {
      merge(stage_layout.edits, *edits);
      merge(stage_layout.edits, m_job_flags.possible(companions));
      if (!m_filter.admits(stage_layout.edits)) {
        return;
      }
      stage_layout.index = m_next.size();
      m_next.push_back(std::move(stage_layout));
      refuse_beyond(k_most_stage_layouts, m_next.size(), "choices of TP, CP, EP and micro-batch");
    }
  }

  void choose_tp(const StageLayout& /*nothing_yet*/) {
    const std::int64_t own = m_job_flags.integer(flag::tensor_model_parallel_size);
    const bool shares_groups = traits_of(m_job_flags.job().setup->flags().stack()).shares_query_groups;
    for (const std::int64_t tp : divisors_of(m_base.world_size, k_most_tp, own)) {
      const bool splits_heads = divides(real(tp), m_work.heads) &&
                                (divides(real(tp), m_work.query_groups) ||
                                 (shares_groups && divides(m_work.query_groups, real(tp))));
      if (splits_heads) {
        offer_1d(tp);
      }
      for (const std::int64_t x : divisors_of(tp, tp)) {
        const bool is_own = m_job_flags.is_on(flag::tp_2d) && tp == own && x == m_job_flags.integer(flag::tp_x);
        if (is_own || (x > 1 && x < tp && m_work.experts.count == 0 && m_work.latent.key_rank == 0 && splits_heads)) {
          offer_2d(x, tp / x);
        }
      }
    }
  }

  void offer_1d(std::int64_t tp) {
    const bool splits_sequence = tp > 1 && (m_job_flags.is_on(flag::sequence_parallel) ||
                                            m_job_flags.may_change(flag::sequence_parallel));
    Edits needs = {{flag::tensor_model_parallel_size, tp}};
    merge(needs, removal_of(k_tp_2d_flags));
    Edits companions;
    if (splits_sequence) {
      companions.emplace_back(flag::sequence_parallel, true);
    }
    // TP-2D has norms of its own and forbids the fused one.
    if (m_job_flags.is_on(flag::tp_2d) && m_job_flags.value(flag::normalization) == Value("RMSNorm")) {
      companions.emplace_back(flag::use_fused_rmsnorm, true);
    }
    offer({.split = {.tp = real(tp), .has_sequence_parallel = splits_sequence}}, needs, companions);
  }

  void offer_2d(std::int64_t x, std::int64_t y) {
    offer({.split = {.tp = real(x * y), .tp_x = real(x), .tp_y = real(y)}}, {{flag::tensor_model_parallel_size, x * y},
                                                                             {flag::tp_2d, true},
                                                                             {flag::tp_x, x},
                                                                             {flag::tp_y, y},
                                                                             {flag::sequence_parallel, Value()},
                                                                             {flag::use_fused_rmsnorm, Value()}});
  }

  void choose_cp(const StageLayout& chosen) {
    const std::int64_t most = std::max<std::int64_t>(1, whole(m_work.sequence) / k_fewest_cp_tokens);
    for (const std::int64_t cp : divisors_of(m_base.world_size / whole(chosen.split.tp), most,
                                             m_job_flags.integer(flag::context_parallel_size))) {
      StageLayout stage_layout = chosen;
      stage_layout.split.cp = real(cp);
      if (stage_layout.split.context() == 1 || !m_work.is_ascend) {
        const Value& kinds = m_job_flags.value(flag::cp_comm_type);
        stage_layout.split.ulysses = !m_work.is_ascend && kinds == Value(Value::List{"a2a"}) ? real(cp) : 1;
        offer(stage_layout, {{flag::context_parallel_size, cp}});
      } else if (divides(stage_layout.split.context(), m_work.sequence)) {
        choose_cp_algorithm(stage_layout);
      }
    }
  }

  void choose_cp_algorithm(const StageLayout& chosen) {
    const memory::Degrees& split = chosen.split;
    const auto offer_algorithm = [&](const Value& name, double ulysses, const Value& stated_degree) {
      StageLayout stage_layout = chosen;
      stage_layout.split.ulysses = ulysses;
      if (divides((split.is_tp_2d() ? split.tp_x : split.tp) * ulysses, m_work.heads)) {
        offer(stage_layout,
              {{flag::context_parallel_size, whole(split.cp)},
               {flag::context_parallel_algo, name},
               {flag::ulysses_degree_in_cp, stated_degree}},
              {{flag::use_flash_attn, true}});
      }
    };
    offer_algorithm("megatron_cp_algo", 1, {});
    offer_algorithm("ulysses_cp_algo", split.context(), {});
    if (split.is_tp_2d()) {
      return;
    }
    for (const std::int64_t degree :
         divisors_of(whole(split.cp), k_most_hybrid_ulysses, m_job_flags.integer(flag::ulysses_degree_in_cp))) {
      if (degree > 1 && real(degree) < split.cp) {
        offer_algorithm("hybrid_cp_algo", real(degree), degree);
      }
    }
    const Value& own = m_job_flags.value(flag::context_parallel_algo);
    if (!own.is_unknown() && own != "megatron_cp_algo" && own != "ulysses_cp_algo" && own != "hybrid_cp_algo") {
      const std::int64_t degree = m_job_flags.integer(flag::ulysses_degree_in_cp);
      offer_algorithm(own, std::clamp(real(degree), 1.0, split.cp), degree > 0 ? Value(degree) : Value());
    }
  }

  void choose_ep(const StageLayout& chosen) {
    if (m_work.experts.count == 0) {
      offer(chosen, {}, {{flag::expert_model_parallel_size, 1}});
      return;
    }
    const std::int64_t tp = whole(chosen.split.tp);
    const std::int64_t stated = m_job_flags.integer(flag::expert_tensor_parallel_size);
    std::vector<std::int64_t> slices = {stated > 0 ? stated : tp};
    // Only these dispatchers can lay the experts out apart from the rest of the layer.
    const Value& dispatcher = m_job_flags.value(flag::moe_token_dispatcher_type);
    const bool is_free = dispatcher == "alltoall" || dispatcher == "flex";
    for (const std::int64_t other : {tp, is_free ? 1 : tp}) {
      if (!m_base.spreads_experts_over_tp && std::ranges::count(slices, other) == 0) {
        slices.push_back(other);
      }
    }
    for (const std::int64_t ep : divisors_of(whole(m_work.experts.count), m_base.world_size)) {
      for (const std::int64_t etp : slices) {
        StageLayout stage_layout = chosen;
        stage_layout.split.ep = real(m_base.spreads_experts_over_tp ? ep * tp : ep);
        stage_layout.split.etp = m_base.spreads_experts_over_tp ? 1 : real(etp);
        if (divides(stage_layout.split.ep, m_work.experts.count)) {
          offer(stage_layout, {{flag::expert_model_parallel_size, ep},
                               {flag::expert_tensor_parallel_size, stated == 0 && etp == tp ? Value() : Value(etp)}});
        }
      }
    }
  }

  void choose_micro_batch(const StageLayout& chosen) {
    for (const std::int64_t size :
         divisors_of(m_base.batch_unit, k_most_micro_batch, m_job_flags.integer(flag::micro_batch_size))) {
      StageLayout stage_layout = chosen;
      stage_layout.micro_batch = size;
      offer(stage_layout, {{flag::micro_batch_size, size}});
    }
  }

  const BaseJob& m_base;
  const memory::Workload& m_work;
  const JobFlags& m_job_flags;
  SideEffectFilter& m_filter;
  std::vector<StageLayout> m_next;
};

}  // namespace

Schedule Layout::schedule() const {
  return {
    .kind = pipeline->kind, .stages = pipeline->stages(), .chunks = pipeline->chunks, .microbatches = microbatches};
}

memory::Workload Layout::applied_to(memory::Workload work) const {
  work.split = stage_layout->split;
  work.split.pp = real(pipeline->stages());
  work.split.dp = real(replicas);
  work.batch = real(stage_layout->micro_batch);
  work.has_flash_attention = work.has_flash_attention || (work.is_ascend && work.split.context() > 1);
  work.has_fused_norm = work.has_fused_norm || work.split.is_tp_2d() ||
                        std::ranges::count(stage_layout->edits, flag::use_fused_rmsnorm, &Edit::flag) > 0;
  return work;
}

Layouts::Layouts(const BaseJob& base, const JobFlags& job_flags, SideEffectFilter& filter)
    : m_pipelines(pipelines_for(base, job_flags)), m_stage_layouts(StageLayoutBuilder(base, job_flags, filter).all()) {
  for (const StageLayout& stage_layout : m_stage_layouts) {
    const std::int64_t replica = whole(stage_layout.split.tp * stage_layout.split.cp);
    const std::int64_t expert_replica = whole(stage_layout.split.ep * stage_layout.split.etp);
    for (const Pipeline& pipeline : m_pipelines) {
      const std::int64_t devices = base.world_size / pipeline.stages();
      const std::int64_t samples = devices / replica * stage_layout.micro_batch;
      if (devices % replica == 0 && devices % expert_replica == 0 && base.batch_unit % samples == 0) {
        const Layout layout{&pipeline, &stage_layout, devices / replica, base.global_batch / samples};
        if (layout.schedule().can_run()) {
          m_layouts.push_back(layout);
        }
      }
    }
    refuse_beyond(k_most_layouts, m_layouts.size(), "layouts");
  }
}

}  // namespace trainplan::fit
