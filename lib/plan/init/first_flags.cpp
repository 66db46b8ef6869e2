#include "plan/init/first_flags.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/shape/comparison.hpp"
#include "job/traits.hpp"

namespace trainplan::init {
namespace {

using shape::Field;

constexpr std::int64_t k_iterations = 2000;
constexpr std::int64_t k_least_batch = 128;

/// "the model's rope scaling, yarn".
std::string trait_named(const shape::Aspect& aspect, const Value& value) {
  if (value.type() != Value::Type::boolean) {
    return fmt::format("the model's {}, {}", aspect.name, shape::shown(value));
  }
  return fmt::format("a model {} {}", value.is_truthy() ? "with" : "without", aspect.name);
}

std::string why_not_built(const shape::Aspect& aspect, const Stack& stack, const shape::Shape& model) {
  const StackSet able = shape::stacks_that_write(aspect, model);
  return fmt::format("{} {} has no flags for {}; {}", stack.title, stack.version,
                     trait_named(aspect, model.value(aspect.field)),
                     able == 0 ? "no known release has" : "they are in " + names_of(able, &Stack::title));
}

void add_kernels(Draft& draft, const shape::Shape& model) {
  if (const Traits stack = traits_of(draft.flags().stack()); !stack.runs_on_npus) {
    // The fused kernel for latent attention came with --rope-type, and does only YaRN.
    const bool has_latent_kernel = stack.latent_rope_has_type && model.knows(Field::rope_scaling) &&
                                   model.value(Field::rope_scaling).text() == "yarn";
    draft.set(Part::kernels, {flag::apply_rope_fusion, !model.has(Field::latent_attention) || has_latent_kernel});
    return;
  }
  draft.set(Part::kernels, {flag::transformer_impl, "local"});
  draft.set(Part::kernels, {flag::use_flash_attn, true});
  draft.set(Part::kernels, {flag::use_fused_rmsnorm, true});
  draft.set(Part::kernels, {flag::use_fused_swiglu, draft.find(flag::swiglu) != nullptr});
  draft.set(Part::kernels, {flag::use_fused_rotary_pos_emb, true});
  draft.set(Part::kernels, {flag::masked_softmax_fusion, false});
  draft.set(Part::kernels, {flag::gradient_accumulation_fusion, false});
  draft.set(Part::kernels, {flag::rmsnorm_weight_in_fp32, model.has(Field::attention_gate)});
}

void add_balancing(Draft& draft, const shape::Shape& model) {
  // A bias does most of the balancing where there is one.
  const bool has_bias = model.has(Field::router_bias);
  draft.set(Part::experts, {flag::moe_router_load_balancing_type, has_bias ? "seq_aux_loss" : "aux_loss"});
  draft.set(Part::experts, {flag::moe_aux_loss_coeff, Value(has_bias ? 1e-4 : 1e-3)});
  draft.set(Part::experts, {flag::moe_router_dtype, "fp32"});
  draft.set(Part::experts, {flag::moe_token_dispatcher_type, "alltoall"});
  draft.set(Part::kernels, {flag::moe_grouped_gemm, true});
}

void add_optimizer(Draft& draft, const shape::Shape& model, const Purpose& purpose) {
  const bool is_new = purpose.is_from_scratch;
  const double dropout = model.knows(Field::attention_dropout) ? model.value(Field::attention_dropout).real() : 0;
  // Each replica then has a few microbatches for each pipeline stage, whatever the layout.
  const Int batch = round_up(std::max(k_least_batch, 2 * purpose.world_size), purpose.world_size);
  draft.set(Part::training, {flag::bf16, true});
  draft.set(Part::training, {flag::seq_length, purpose.sequence_length});
  draft.set(Part::training, {flag::micro_batch_size, 1});
  draft.set(Part::training, {flag::global_batch_size, batch});
  draft.set(Part::training, {flag::train_iters, k_iterations});
  draft.set(Part::training, {flag::lr, Value(is_new ? 3e-4 : 1e-5)},
            is_new ? "" : "for weights that are trained already");
  draft.set(Part::training, {flag::min_lr, Value(is_new ? 3e-5 : 1e-6)});
  draft.set(Part::training, {flag::lr_decay_style, "cosine"});
  draft.set(Part::training, {flag::lr_warmup_fraction, Value(0.05)});
  draft.set(Part::training, {flag::weight_decay, Value(0.1)});
  draft.set(Part::training, {flag::adam_beta2, Value(0.95)});
  draft.set(Part::training, {flag::clip_grad, Value(1.0)});
  draft.set(Part::training, {flag::attention_dropout, Value(dropout)}, "both default to 0.1");
  draft.set(Part::training, {flag::hidden_dropout, Value(0.0)});
  draft.set(Part::training, {flag::log_interval, 10});
}

void add_data(Draft& draft, const shape::ModelConfig& model) {
  const bool has_own_tokenizer = draft.flags().spec_of(flag::tokenizer_name_or_path) != nullptr;
  draft.set(Part::data, {flag::tokenizer_type, has_own_tokenizer ? "PretrainedFromHF" : "HuggingFaceTokenizer"});
  draft.set(Part::data,
            {has_own_tokenizer ? flag::tokenizer_name_or_path : flag::tokenizer_model, folder_of(model.path)});
  draft.set(Part::data, {flag::data_path, Value::List{"./data/corpus_text_document"}},
            "change this: the prefix of a .bin and an .idx file");
  draft.set(Part::data, {flag::split, "990,10,0"});
  draft.set(Part::data, {flag::eval_interval, k_iterations / 4});
  draft.set(Part::data, {flag::eval_iters, 10});
}

void add_checkpoints(Draft& draft, const Purpose& purpose) {
  constexpr std::string_view k_run = "./checkpoints/run";
  if (!purpose.is_from_scratch) {
    draft.set(Part::checkpoints, {flag::pretrained_checkpoint, "./checkpoints/converted"},
              "change this: the converted weights, which are read until the run has saved");
  }
  draft.set(Part::checkpoints, {flag::save, k_run}, "change this: where the run saves, and resumes from");
  draft.set(Part::checkpoints, {flag::load, k_run});
  draft.set(Part::checkpoints, {flag::save_interval, k_iterations / 4});
  if (traits_of(draft.flags().stack()).runs_on_npus) {
    draft.set(Part::checkpoints, {flag::ckpt_format, "torch"});
  }
}

}  // namespace

std::vector<std::string> add_model_flags(Draft& draft, const shape::ModelConfig& model, const Purpose& purpose) {
  const shape::Shape& wanted = model.shape;
  const Stack& stack = draft.flags().stack();
  const auto longest = [&] {
    return std::max(purpose.sequence_length, wanted.value(Field::longest_sequence).integer());
  };
  std::vector<std::string> left_out;
  std::vector<Field> unwritten;
  for (const shape::Aspect& aspect : shape::all_aspects()) {
    if (aspect.field == Field::positions) {
      // The scaling may need another.
      draft.set(Part::model, {flag::max_position_embeddings, longest()});
    }
    if (!wanted.knows(aspect.field) || std::ranges::count(unwritten, aspect.part_of) > 0) {
      unwritten.push_back(aspect.field);
      continue;
    }
    const shape::Ways ways = shape::ways_to_write(aspect, {stack}, wanted);
    if (!ways.empty()) {
      draft.set(aspect.field >= Field::experts ? Part::experts : Part::model, ways.front());
      continue;
    }
    if (aspect.shapes_weights()) {
      throw Error(why_not_built(aspect, stack, wanted));
    }
    unwritten.push_back(aspect.field);
    if (aspect.field != Field::window || wanted.value(Field::window).integer() < purpose.sequence_length) {
      left_out.push_back(why_not_built(aspect, stack, wanted));
    }
  }
  return left_out;
}

void add_training_flags(Draft& draft, const shape::ModelConfig& model, const Purpose& purpose) {
  draft.set(Part::layout, {flag::tensor_model_parallel_size, 1});
  draft.set(Part::layout, {flag::pipeline_model_parallel_size, 1});
  if (model.shape.has(Field::experts)) {
    draft.set(Part::layout, {flag::expert_model_parallel_size, 1});
    add_balancing(draft, model.shape);
  }
  draft.set(Part::layout, {flag::use_distributed_optimizer, true});
  draft.set(Part::layout, {flag::overlap_grad_reduce, true});
  draft.set(Part::layout, {flag::overlap_param_gather, true});
  add_kernels(draft, model.shape);
  add_optimizer(draft, model.shape, purpose);
  add_data(draft, model);
  add_checkpoints(draft, purpose);
}

}  // namespace trainplan::init
