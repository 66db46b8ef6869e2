#include "plan/fit/layouts.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "flags/handles.hpp"

namespace trainplan::fit {
namespace {

/// Each takes microseconds to rank. A model of 512 experts on 65,536 devices has a third as many.
constexpr std::size_t k_most_layouts = 2'000'000;
/// Each holds its edits, so these bound the memory.
constexpr std::size_t k_most_slicings = 100'000;

// The job's own size is tried even if it lies beyond these.
constexpr std::int64_t k_most_tp = 64;
constexpr std::int64_t k_most_micro_batch = 16;
constexpr std::int64_t k_most_hybrid_ulysses = 8;
constexpr std::int64_t k_fewest_cp_tokens = 1024;

constexpr Flag k_grid_flags[] = {flag::tp_2d, flag::tp_x, flag::tp_y};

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

/// Builds the slicings one choice at a time. Each step gives every variant of what the steps before have chosen.
class Slicer {
public:
  Slicer(const Subject& subject, const Editor& editor) : m_subject(subject), m_work(subject.work), m_editor(editor) {}

  std::vector<Slicing> all() {
    m_next = {Slicing()};
    for (const auto step : {&Slicer::choose_tp, &Slicer::choose_cp, &Slicer::choose_ep, &Slicer::choose_micro_batch}) {
      for (const Slicing& chosen : std::exchange(m_next, {})) {
        (this->*step)(chosen);
      }
    }
    return std::move(m_next);
  }

private:
  /// A pinned flag rules out the choices that need it changed, and not those that merely go well with that.
  void offer(Slicing slicing, const Edits& needs, const Edits& companions = {}) {
    if (const std::optional<Edits> edits = m_editor.needed(needs)) {
      merge(slicing.edits, *edits);
      merge(slicing.edits, m_editor.possible(companions));
      slicing.index = m_next.size();
      m_next.push_back(std::move(slicing));
      refuse_beyond(k_most_slicings, m_next.size(), "choices of TP, CP, EP and micro-batch");
    }
  }

  void choose_tp(const Slicing& /*nothing_yet*/) {
    const std::int64_t own = m_editor.integer(flag::tensor_model_parallel_size);
    for (const std::int64_t tp : divisors_of(m_subject.world_size, k_most_tp, own)) {
      const bool splits_heads = divides(real(tp), m_work.heads) && divides(real(tp), m_work.query_groups);
      if (splits_heads) {
        offer_line(tp);
      }
      for (const std::int64_t x : divisors_of(tp, tp)) {
        const bool is_own = m_editor.is_on(flag::tp_2d) && tp == own && x == m_editor.integer(flag::tp_x);
        if (is_own || (x > 1 && x < tp && m_work.experts.count == 0 && m_work.latent.key_rank == 0 && splits_heads)) {
          offer_grid(x, tp / x);
        }
      }
    }
  }

  void offer_line(std::int64_t tp) {
    const bool splits_sequence = tp > 1 && (m_editor.is_on(flag::sequence_parallel) ||
                                            m_editor.may_change(flag::sequence_parallel));
    Edits needs = {{flag::tensor_model_parallel_size, tp}};
    merge(needs, removal_of(k_grid_flags));
    Edits companions;
    if (splits_sequence) {
      companions.emplace_back(flag::sequence_parallel, true);
    }
    // A grid has norms of its own and forbids the fused one.
    if (m_editor.is_on(flag::tp_2d) && m_editor.value(flag::normalization) == Value("RMSNorm")) {
      companions.emplace_back(flag::use_fused_rmsnorm, true);
    }
    offer({.split = {.tp = real(tp), .has_sequence_parallel = splits_sequence}}, needs, companions);
  }

  void offer_grid(std::int64_t x, std::int64_t y) {
    offer({.split = {.tp = real(x * y), .tp_x = real(x), .tp_y = real(y)}}, {{flag::tensor_model_parallel_size, x * y},
                                                                             {flag::tp_2d, true},
                                                                             {flag::tp_x, x},
                                                                             {flag::tp_y, y},
                                                                             {flag::sequence_parallel, Value()},
                                                                             {flag::use_fused_rmsnorm, Value()}});
  }

  void choose_cp(const Slicing& chosen) {
    const std::int64_t most = std::max<std::int64_t>(1, whole(m_work.sequence) / k_fewest_cp_tokens);
    for (const std::int64_t cp : divisors_of(m_subject.world_size / whole(chosen.split.tp), most,
                                             m_editor.integer(flag::context_parallel_size))) {
      Slicing slicing = chosen;
      slicing.split.cp = real(cp);
      if (slicing.split.context() == 1 || !m_work.is_ascend) {
        const Value& kinds = m_editor.value(flag::cp_comm_type);
        slicing.split.ulysses = !m_work.is_ascend && kinds == Value(Value::List{"a2a"}) ? real(cp) : 1;
        offer(slicing, {{flag::context_parallel_size, cp}});
      } else if (divides(slicing.split.context(), m_work.sequence)) {
        choose_cp_algorithm(slicing);
      }
    }
  }

  void choose_cp_algorithm(const Slicing& chosen) {
    const memory::Degrees& split = chosen.split;
    const auto offer_algorithm = [&](const Value& name, double ulysses, const Value& stated_degree) {
      Slicing slicing = chosen;
      slicing.split.ulysses = ulysses;
      if (divides((split.is_grid() ? split.tp_x : split.tp) * ulysses, m_work.heads)) {
        offer(slicing,
              {{flag::context_parallel_size, whole(split.cp)},
               {flag::context_parallel_algo, name},
               {flag::ulysses_degree_in_cp, stated_degree}},
              {{flag::use_flash_attn, true}});
      }
    };
    offer_algorithm("megatron_cp_algo", 1, {});
    offer_algorithm("ulysses_cp_algo", split.context(), {});
    if (split.is_grid()) {
      return;
    }
    for (const std::int64_t degree :
         divisors_of(whole(split.cp), k_most_hybrid_ulysses, m_editor.integer(flag::ulysses_degree_in_cp))) {
      if (degree > 1 && real(degree) < split.cp) {
        offer_algorithm("hybrid_cp_algo", real(degree), degree);
      }
    }
    const Value& own = m_editor.value(flag::context_parallel_algo);
    if (!own.is_unknown() && own != "megatron_cp_algo" && own != "ulysses_cp_algo" && own != "hybrid_cp_algo") {
      const std::int64_t degree = m_editor.integer(flag::ulysses_degree_in_cp);
      offer_algorithm(own, std::clamp(real(degree), 1.0, split.cp), degree > 0 ? Value(degree) : Value());
    }
  }

  void choose_ep(const Slicing& chosen) {
    if (m_work.experts.count == 0) {
      offer(chosen, {}, {{flag::expert_model_parallel_size, 1}});
      return;
    }
    const std::int64_t tp = whole(chosen.split.tp);
    const std::int64_t stated = m_editor.integer(flag::expert_tensor_parallel_size);
    std::vector<std::int64_t> slices = {stated > 0 ? stated : tp};
    // Only this dispatcher can lay the experts out apart from the rest of the layer.
    const bool is_free = m_editor.value(flag::moe_token_dispatcher_type) == "alltoall";
    for (const std::int64_t other : {tp, is_free ? 1 : tp}) {
      if (!m_subject.spreads_experts_over_tp && std::ranges::count(slices, other) == 0) {
        slices.push_back(other);
      }
    }
    for (const std::int64_t ep : divisors_of(whole(m_work.experts.count), m_subject.world_size)) {
      for (const std::int64_t etp : slices) {
        Slicing slicing = chosen;
        slicing.split.ep = real(m_subject.spreads_experts_over_tp ? ep * tp : ep);
        slicing.split.etp = m_subject.spreads_experts_over_tp ? 1 : real(etp);
        if (divides(slicing.split.ep, m_work.experts.count)) {
          offer(slicing, {{flag::expert_model_parallel_size, ep},
                          {flag::expert_tensor_parallel_size, stated == 0 && etp == tp ? Value() : Value(etp)}});
        }
      }
    }
  }

  void choose_micro_batch(const Slicing& chosen) {
    for (const std::int64_t size :
         divisors_of(m_subject.global_batch, k_most_micro_batch, m_editor.integer(flag::micro_batch_size))) {
      Slicing slicing = chosen;
      slicing.micro_batch = size;
      offer(slicing, {{flag::micro_batch_size, size}});
    }
  }

  const Subject& m_subject;
  const memory::Workload& m_work;
  const Editor& m_editor;
  std::vector<Slicing> m_next;
};

}  // namespace

Schedule Layout::schedule() const {
  return {.kind = pipeline->kind,
          .stages = pipeline->stages(),
          .chunks = pipeline->chunks,
          .microbatches = microbatches};
}

memory::Workload Layout::applied_to(memory::Workload work) const {
  work.split = slicing->split;
  work.split.pp = real(pipeline->stages());
  work.split.dp = real(replicas);
  work.batch = real(slicing->micro_batch);
  work.has_flash_attention = work.has_flash_attention || (work.is_ascend && work.split.context() > 1);
  work.has_fused_norm = work.has_fused_norm || work.split.is_grid() ||
                        std::ranges::count(slicing->edits, flag::use_fused_rmsnorm, &Edit::flag) > 0;
  return work;
}

Layouts::Layouts(const Subject& subject, const Editor& editor)
    : m_pipelines(pipelines_for(subject, editor)), m_slicings(Slicer(subject, editor).all()) {
  for (const Slicing& slicing : m_slicings) {
    const std::int64_t replica = whole(slicing.split.tp * slicing.split.cp);
    const std::int64_t expert_replica = whole(slicing.split.ep * slicing.split.etp);
    for (const Pipeline& pipeline : m_pipelines) {
      const std::int64_t devices = subject.world_size / pipeline.stages();
      const std::int64_t samples = devices / replica * slicing.micro_batch;
      if (devices % replica == 0 && devices % expert_replica == 0 && subject.global_batch % samples == 0) {
        const Layout layout{&pipeline, &slicing, devices / replica, subject.global_batch / samples};
        if (layout.schedule().can_run()) {
          m_layouts.push_back(layout);
        }
      }
    }
    refuse_beyond(k_most_layouts, m_layouts.size(), "layouts");
  }
}

}  // namespace trainplan::fit
