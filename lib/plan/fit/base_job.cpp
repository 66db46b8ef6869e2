#include "plan/fit/base_job.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "flags/handles.hpp"
#include "job/model/mamba.hpp"
#include "job/rampup.hpp"

namespace trainplan::fit {
namespace {

constexpr Flag k_split_flags[] = {
  flag::num_layers_per_virtual_pipeline_stage,
  flag::num_virtual_stages_per_pipeline_rank,
  flag::microbatch_group_size_per_vp_stage,
  flag::schedules_method,
  flag::decoder_first_pipeline_num_layers,
  flag::decoder_last_pipeline_num_layers,
  flag::account_for_embedding_in_pipeline_split,
  flag::account_for_loss_in_pipeline_split,
  flag::num_layer_list,
  flag::pipeline_num_transformer_layers,
  flag::pipeline_model_parallel_layout,
};

constexpr Flag k_size_flags[] = {
  flag::tensor_model_parallel_size,
  flag::pipeline_model_parallel_size,
  flag::context_parallel_size,
  flag::expert_model_parallel_size,
  flag::expert_tensor_parallel_size,
  flag::tp_2d,
  flag::tp_x,
  flag::tp_y,
  flag::noop_layers,
};

/// The stack's default is one microbatch on each replica, which the job's own layout decides.
std::int64_t global_batch_of(const Checked& checked) {
  Reader c(checked.resolution);
  if (features::rampup::follows_schedule(c)) {
    return features::rampup::final_batch(c).value();
  }
  if (c.is_given(flag::global_batch_size)) {
    return c.parsed(flag::global_batch_size).integer();
  }
  if (!c.is_known(flag::global_batch_size)) {
    throw Undecided{"--global-batch-size, since this layout leaves its default open"};
  }
  return c[flag::global_batch_size].value();
}

std::int64_t batch_unit_of(const Checked& checked) {
  Reader c(checked.resolution);
  std::int64_t unit = global_batch_of(checked);
  for (const BatchChange& change :
       features::rampup::follows_schedule(c) ? scheduled_batches(c) : std::vector<BatchChange>()) {
    unit = std::gcd(unit, change.batch.value());
  }
  return unit;
}

bool reads_layer_numbers(Reader& c) {
  const Flag readers[] = {flag::scale_depth,
                          flag::interleave_sliding_window,
                          flag::share_kvstates,
                          flag::full_attention_interval,
                          flag::first_last_layers_bf16,
                          flag::lu_lora_final_layer_index,
                          flag::compress_ratios,
                          flag::n_hash_layers,
                          flag::index_topk_freq,
                          flag::encoder_num_layers};
  return model::is_mamba(c) || std::ranges::any_of(readers, [&](Flag reader) { return c.is_given(reader); });
}

void read_pattern(Reader& c, BaseJob& base) {
  const TextFlag given = c.is_given(flag::hybrid_layer_pattern) ? flag::hybrid_layer_pattern
                                                                : flag::hybrid_override_pattern;
  if (c.has_flag(flag::hybrid_layer_pattern) && c.is_given(given) && model::is_mamba(c)) {
    base.pattern_flag = given;
    base.pattern = hybrid::parts_of(c.parsed(given).text());
    merge(base.on_one_device, {{given, base.pattern_with({})}});
  }
}

}  // namespace

std::span<const Flag> split_flags() {
  return k_split_flags;
}

std::string BaseJob::pattern_with(std::span<const Int> layers) const {
  std::string text = pattern.layers();
  Int end = text.size();
  for (std::size_t stage = layers.size(); stage > 1; --stage) {
    end -= layers[stage - 1];
    text.insert(static_cast<std::size_t>(end.value()), "|");
  }
  for (const std::string& depth : pattern.depths) {
    text += "/" + depth;
  }
  return text;
}

bool BaseJob::is_same_model(const model::Model& model, const Schedule& schedule) const {
  std::map<std::int64_t, const model::Chunk*> in_order;
  for (std::int64_t rank = 0; const model::Stage& stage : model.stages) {
    for (std::int64_t index = 0; const model::Chunk& chunk : stage.chunks) {
      in_order[schedule.position_of(rank, index++)] = &chunk;
    }
    ++rank;
  }
  auto expected = whole.layers.begin();
  for (const auto& [position, chunk] : in_order) {
    for (const model::Layer& layer : chunk->layers) {
      if (layer.is_noop()) {
        continue;
      }
      if (expected == whole.layers.end() || !layer.is_same_kind(*expected)) {
        return false;
      }
      ++expected;
    }
  }
  return expected == whole.layers.end();
}

BaseJob base_job_of(const Checked& checked) {
  BaseJob base{.world_size = checked.world_size().value_or(1),
               .global_batch = global_batch_of(checked),
               .batch_unit = batch_unit_of(checked),
               .on_one_device = removal_of(k_size_flags)};
  merge(base.on_one_device, removal_of(k_split_flags));
  merge(base.on_one_device, {{flag::world_size, 1}, {flag::micro_batch_size, 1}});
  Reader own(checked.resolution);
  read_pattern(own, base);
  const Resolution alone = resolve(*checked.job, base.on_one_device);
  Reader c(alone);
  if (!c.trains()) {
    throw Error("only training can be fitted, and this entry script does not train");
  }
  const model::Model model = model::describe(c, place_layers(c));
  if (model.stages.empty()) {
    throw Error("this job cannot be fitted, because its memory is not estimated: " + model.obstacle);
  }
  base.work = memory::workload_of(c);
  base.depends_on_numbering = reads_layer_numbers(c);

  base.spreads_experts_over_tp = own.parsed(flag::moe_tp_extend_ep).is_truthy();
  base.whole = model.stages.front().chunks.front();
  std::vector<model::Layer>& layers = base.whole.layers;
  for (const Int layer : noop_layers(own)) {
    base.noop_layers.push_back(layer.value());
    layers.at(static_cast<std::size_t>(layer.value())) = {};
  }
  std::erase_if(layers, [](const model::Layer& layer) { return layer.is_noop(); });
  if (layers.empty() || base.global_batch < 1) {
    throw Undecided{"at least one real layer and one sample in a batch"};
  }
  return base;
}

}  // namespace trainplan::fit
