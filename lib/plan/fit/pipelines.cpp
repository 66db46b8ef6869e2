#include "plan/fit/pipelines.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/pipeline_layout.hpp"
#include "job/traits.hpp"

namespace trainplan::fit {
namespace {

using Numbers = std::vector<std::int64_t>;

constexpr std::int64_t k_most_stages = 128;
constexpr std::int64_t k_most_chunks = 16;
/// At most one slot in this many stays empty, unless only the two ends do.
constexpr std::int64_t k_slots_per_gap = 8;

/// Stages and chunks with equally many slots in each chunk.
struct EvenPipeline {
  Schedule schedule;
  std::int64_t slots = 0;

  std::int64_t slices() const { return schedule.stages * schedule.chunks; }
  std::int64_t chunk_slots() const { return slots / slices(); }
};

Numbers gaps_at_end(const EvenPipeline& even, std::int64_t count) {
  Numbers gaps(static_cast<std::size_t>(count));
  std::iota(gaps.begin(), gaps.end(), even.slots - count);
  return gaps;
}

/// The last chunk has the loss to compute and the first holds the most microbatches, so gaps go in from both ends.
Numbers gaps_from_both_ends(const EvenPipeline& even, std::int64_t count) {
  Numbers gaps;
  for (std::int64_t gap = 0; gap < count; ++gap) {
    const std::int64_t inward = gap / 2 * even.chunk_slots();
    gaps.push_back(gap % 2 == 0 ? even.slots - 1 - inward : inward);
  }
  std::ranges::sort(gaps);
  return gaps;
}

Numbers layers_by_stage(const EvenPipeline& even, const Numbers& gaps) {
  Numbers slice_gaps(static_cast<std::size_t>(even.slices()));
  for (const std::int64_t gap : gaps) {
    ++slice_gaps.at(static_cast<std::size_t>(gap / even.chunk_slots()));
  }
  Numbers layers;
  for (std::int64_t stage = 0; stage < even.schedule.stages; ++stage) {
    std::int64_t& count = layers.emplace_back(even.slots / even.schedule.stages);
    for (std::int64_t chunk = 0; chunk < even.schedule.chunks; ++chunk) {
      count -= slice_gaps[static_cast<std::size_t>(even.schedule.position_of(stage, chunk))];
    }
  }
  return layers;
}

/// The work of the loss and of the prediction layers, in average layers. It goes by the weights that a token meets.
double head_in_layers(const BaseJob& base) {
  const memory::Workload& work = base.work;
  const double routed_share = work.experts.count > 0 ? work.experts.top_k / work.experts.count : 0;
  const auto work_of = [&](const std::vector<model::Layer>& layers) {
    double sum = 0;
    for (const model::Layer& layer : layers) {
      const model::Weights& weights = layer.weights;
      sum += (weights.dense + weights.frozen_dense).real() +
             routed_share * (weights.expert + weights.frozen_expert).real();
      sum += layer.attention == model::Attention::none ? 0 : work.sequence * work.hidden;
    }
    return sum;
  };
  const double head = static_cast<double>(base.whole.losses) * work.vocabulary * work.hidden +
                      work_of(base.whole.mtp_layers);
  return head * static_cast<double>(base.whole.layers.size()) / work_of(base.whole.layers);
}

/// The last slice has `last` layers and the others share the rest. The earliest hold the most microbatches, so they
/// are the shorter ones.
std::vector<Int> slices_ending_with(std::int64_t layers, std::int64_t slices, std::int64_t last) {
  std::vector<Int> sizes;
  for (std::int64_t slice = 0; slice + 1 < slices; ++slice) {
    sizes.emplace_back((layers - last + slice) / (slices - 1));
  }
  sizes.emplace_back(last);
  return sizes;
}

class PipelineList {
public:
  PipelineList(const BaseJob& base, const JobFlags& job_flags)
      : m_base(base),
        m_job_flags(job_flags),
        m_layers(std::ssize(base.whole.layers)),
        m_head_layers(head_in_layers(base)),
        m_traits(traits_of(job_flags.job().setup->flags().stack())) {}

  std::vector<Pipeline> take() { return std::move(m_pipelines); }

  /// However it is written: a list of sizes, a matrix or uneven ends.
  void add_own() {
    const std::int64_t stages = m_job_flags.integer(flag::pipeline_model_parallel_size);
    if (stages < 1 || m_base.world_size % stages != 0) {
      return;
    }
    Edits edits = m_base.on_one_device;
    std::erase_if(edits, [&](const Edit& edit) {
      return std::ranges::count(split_flags(), edit.flag) > 0 || edit.flag == m_base.pattern_flag;
    });
    merge(edits, {{flag::pipeline_model_parallel_size, stages}, {flag::world_size, stages}});
    const Resolution state = resolve(m_job_flags.job(), edits);
    Reader c(state);
    const std::optional<Placement> placement = decided([&] { return place_layers(c); });
    const std::optional<Schedule::Kind> kind = decided([&] { return schedule_kind(c); });
    if (!placement || !kind) {
      return;
    }
    Pipeline& own = m_pipelines.emplace_back();
    own.chunks = std::ssize(placement->front());
    own.kind = *kind;
    for (const std::vector<ChunkLayers>& stage : *placement) {
      std::int64_t& count = own.layers.emplace_back(0);
      for (const ChunkLayers& chunk : stage) {
        own.chunk_slots = std::max(own.chunk_slots, chunk.count.value());
        count += chunk.count.value() - std::ranges::count_if(m_base.noop_layers, [&](std::int64_t layer) {
                   return layer >= chunk.first && layer < chunk.first + chunk.count;
                 });
      }
    }
  }

  void add_all_for(const Schedule& schedule) {
    if (m_base.pattern_flag && schedule.stages == 1) {
      add_spelt(schedule, {m_layers});
    } else if (!m_base.pattern_flag) {
      add_even_ones(schedule);
    }
    if (schedule.stages > 1 && schedule.kind != Schedule::Kind::dualpipev && can_spell()) {
      add_spelt_ones(schedule);
    }
  }

private:
  /// Whether each virtual stage can be given a size of its own. Noop layers would be in the wrong places.
  bool can_spell() const {
    if (m_base.pattern_flag) {
      return true;
    }
    const bool is_hybrid = m_base.work.mamba.inner > 0;
    return m_job_flags.may_change(flag::pipeline_model_parallel_layout) && m_base.noop_layers.empty() && !is_hybrid &&
           !(m_traits.numbers_layers_evenly && m_base.depends_on_numbering);
  }

  /// The last slice as long as the others, and as much shorter as its loss takes time.
  void add_spelt_ones(const Schedule& schedule) {
    const std::int64_t slices = schedule.stages * schedule.chunks;
    const std::int64_t even = m_layers / slices;
    const double balanced = (static_cast<double>(m_layers) + m_head_layers) / static_cast<double>(slices) -
                            m_head_layers;
    const std::int64_t shortened = std::max<std::int64_t>(std::llround(balanced), schedule.chunks > 1 ? 0 : 1);
    if (even > 0 && (m_base.pattern_flag || m_layers % slices != 0)) {
      add_spelt(schedule, slices_ending_with(m_layers, slices, even));
    }
    if ((shortened < even || even == 0) && m_layers - shortened >= slices - 1) {
      add_spelt(schedule, slices_ending_with(m_layers, slices, shortened));
    }
  }

  void add_spelt(const Schedule& schedule, const std::vector<Int>& sizes) {
    Edits wanted = {{flag::pipeline_model_parallel_size, schedule.stages}};
    merge(wanted, removal_of(split_flags()));
    if (m_base.pattern_flag) {
      merge(wanted, {{*m_base.pattern_flag, m_base.pattern_with(sizes)}});
    } else {
      const Int predictions = m_traits.layout_spells_mtp ? m_base.whole.mtp_depths : 0;
      merge(wanted,
            {{flag::pipeline_model_parallel_layout, write_pipeline_layout(pipeline_layout_with(sizes, predictions))}});
    }
    Numbers layers(static_cast<std::size_t>(schedule.stages));
    for (std::size_t slice = 0; slice < sizes.size(); ++slice) {
      layers[slice % layers.size()] += sizes[slice].value();
    }
    offer({schedule.kind, schedule.chunks, std::ranges::max(sizes).value(), std::move(layers)}, wanted);
  }

  void add_even_ones(const Schedule& schedule) {
    const Numbers& own_gaps = m_base.noop_layers;
    const EvenPipeline own{schedule, m_layers + std::ssize(own_gaps)};
    if (own.slots % own.slices() == 0) {
      add(own, own_gaps, {});
    }
    const EvenPipeline even{schedule, round_up(m_layers, own.slices()).value()};
    const std::int64_t count = even.slots - m_layers;
    if (count > std::max<std::int64_t>(2, even.slots / k_slots_per_gap)) {
      return;
    }
    if (!m_base.depends_on_numbering) {
      add_padded(even, gaps_at_end(even, count));
      if (count > 1) {
        add_padded(even, gaps_from_both_ends(even, count));
      }
    }
    if (count > 0 && own_gaps.empty() && !m_traits.numbers_layers_evenly) {
      add_with_short_ends(even, count);
    }
  }

  void add_padded(const EvenPipeline& even, const Numbers& gaps) {
    std::vector<std::string> numbers;
    for (const std::int64_t gap : gaps) {
      numbers.push_back(std::to_string(gap));
    }
    if (gaps != m_base.noop_layers) {
      add(even, gaps,
          {{flag::num_layers, even.slots}, {flag::noop_layers, gaps.empty() ? Value() : join(numbers, ",")}});
    }
  }

  void add_with_short_ends(const EvenPipeline& even, std::int64_t count) {
    if (count <= 2) {
      add(even, gaps_from_both_ends(even, count),
          {{flag::account_for_loss_in_pipeline_split, true},
           {flag::account_for_embedding_in_pipeline_split, count == 2 ? Value(true) : Value()}});
    } else if (const std::int64_t size = even.chunk_slots(); even.schedule.chunks == 1 && count - count / 2 < size) {
      Numbers gaps = gaps_at_end(even, count - count / 2);
      gaps.insert(gaps.end(), static_cast<std::size_t>(count / 2), 0);
      add(even, gaps,
          {{flag::decoder_first_pipeline_num_layers, size - count / 2},
           {flag::decoder_last_pipeline_num_layers, size - (count - count / 2)}});
    }
  }

  void add(const EvenPipeline& even, const Numbers& gaps, const Edits& for_gaps) {
    const Schedule& schedule = even.schedule;
    Edits wanted = {{flag::pipeline_model_parallel_size, schedule.stages}};
    merge(wanted, removal_of(split_flags()));
    merge(wanted, for_gaps);
    if (schedule.kind == Schedule::Kind::dualpipev) {
      merge(wanted, {{flag::schedules_method, "dualpipev"}});
    } else if (schedule.chunks > 1 && m_job_flags.may_change(flag::num_virtual_stages_per_pipeline_rank)) {
      // MindSpeed's memory features understand only this spelling.
      merge(wanted, {{flag::num_layers_per_virtual_pipeline_stage, even.chunk_slots()}});
    } else if (schedule.chunks > 1) {
      merge(wanted, {{flag::num_virtual_stages_per_pipeline_rank, schedule.chunks}});
    }
    offer({schedule.kind, schedule.chunks, even.chunk_slots(), layers_by_stage(even, gaps)}, wanted);
  }

  void offer(Pipeline pipeline, const Edits& wanted) {
    std::optional<Edits> edits = m_job_flags.needed(wanted);
    const bool is_listed_as_own = edits && edits->empty() && !m_pipelines.empty() && m_pipelines.front().edits.empty();
    if (edits && !is_listed_as_own && std::ranges::min(pipeline.layers) > 0) {
      pipeline.edits = std::move(*edits);
      m_pipelines.push_back(std::move(pipeline));
    }
  }

  const BaseJob& m_base;
  const JobFlags& m_job_flags;
  std::int64_t m_layers;
  double m_head_layers;
  Traits m_traits;
  std::vector<Pipeline> m_pipelines;
};

}  // namespace

std::vector<Pipeline> pipelines_for(const BaseJob& base, const JobFlags& job_flags) {
  PipelineList list(base, job_flags);
  list.add_own();
  for (std::int64_t stages = 1; stages <= std::min(k_most_stages, std::ssize(base.whole.layers)); ++stages) {
    if (base.world_size % stages != 0) {
      continue;
    }
    list.add_all_for({.stages = stages});
    for (std::int64_t chunks = 2; chunks <= k_most_chunks && stages > 1; ++chunks) {
      list.add_all_for({.kind = Schedule::Kind::interleaved, .stages = stages, .chunks = chunks});
    }
    // What DualPipeV gains lies in overlaps that are not modelled, so it is for jobs that have chosen it.
    if (stages > 1 && job_flags.is_on(flag::schedules_method)) {
      list.add_all_for({.kind = Schedule::Kind::dualpipev, .stages = stages, .chunks = 2});
    }
  }
  return list.take();
}

}  // namespace trainplan::fit
