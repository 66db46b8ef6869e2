// The job against the Hugging Face config.json of the model that it is meant to train.

#include "job/shape/model_config.hpp"

#include <algorithm>

#include "base/path.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "job/architecture.hpp"
#include "job/shape/comparison.hpp"

namespace trainplan::features::model_config {
namespace {

using shape::Aspect;
using shape::Comparison;
using shape::Effect;
using shape::Field;

constexpr std::string_view k_loader = "Megatron-LM:megatron/training/checkpointing.py:load_checkpoint";
constexpr std::string_view k_model = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__";

const shape::ModelConfig* model_of(const Context& c) {
  return c.resolution().job->model.get();
}

bool is_same_folder(const Value& a, const Value& b) {
  if (a.type() != Value::Type::text || b.type() != Value::Type::text) {
    return a == b;
  }
  return tidy_path(std::string(a.text()) + "/.") == tidy_path(std::string(b.text()) + "/.");
}

/// The flags say that the weights were trained elsewhere.
bool starts_from_weights(Reader& c) {
  return c.is_set(flag::pretrained_checkpoint) ||
         (c.is_set(flag::load) && (c.on(flag::finetune) || c.on(flag::enable_hf2mg_convert)));
}

/// A job that loads from where it saves may well start from scratch.
bool loads_weights(Context& c) {
  const Resolution& state = c.resolution();
  return starts_from_weights(c) ||
         (c.is_set(flag::load) && !is_same_folder(state.values[flag::load.index], state.values[flag::save.index]));
}

/// Tensors of the wrong size always stop the load, but missing and left-over ones only where it is strict.
class Loading {
public:
  Loading(Context& c, Comparison& comparison, const shape::ModelConfig& model)
      : m_context(c),
        m_comparison(comparison),
        m_model(model.shape),
        m_is_certain(model.family != nullptr && architecture::is_known_model(c) && loads_weights(c)) {}

  bool fails_on(const Aspect& aspect) {
    if (!m_is_certain) {
      return false;
    }
    const Value& own = m_comparison.own(aspect.field).value;
    const Value& wanted = m_model.value(aspect.field);
    switch (aspect.field) {
      case Field::vocabulary:
        // Megatron's converter pads the rows, and its distributed format takes any number.
        return m_context.is_stack(k_llm);
      case Field::heads:
      case Field::query_groups:
      case Field::head_size:
        return changes_projections();
      case Field::own_output_layer:
        // A later stage holds a copy of tied weights under the same name, and converters may write one anyway.
        return !own.is_truthy() && m_context[flag::pipeline_model_parallel_size] == 1 && refuses_left_over();
      case Field::prediction_layers:
        // Converters leave them out unless they are asked for.
        return own.integer() > wanted.integer() && refuses_missing();
      case Field::layers:
        return own.integer() > wanted.integer() ? refuses_missing()
                                                : refuses_left_over() && !m_context.on(flag::enable_hf2mg_convert);
      case Field::positions:
        return own == "learned_absolute" && refuses_missing();
      default:
        break;
    }
    if (aspect.effect == Effect::tensors) {
      return (own.is_truthy() && wanted.is_truthy()) || (own.is_truthy() ? refuses_missing() : refuses_left_over());
    }
    return aspect.effect == Effect::sizes || (aspect.effect == Effect::other_tensors && refuses_missing());
  }

private:
  /// From Megatron-LM 0.13 a strict load that fails is tried again without.
  bool refuses_missing() {
    return !m_context.is_since(release::megatron(0, 13)) && !m_context.on(flag::load_checkpoint_loosely) &&
           !m_context.on(flag::lora_target_modules);
  }

  /// A distributed checkpoint is asked only for what the job has. MindSpeed-LLM's converters never write one.
  bool refuses_left_over() {
    return refuses_missing() && (m_context.is_stack(k_llm) || m_context.is(flag::ckpt_format, "torch"));
  }

  /// Twice the heads of half the size fit the same matrices.
  bool changes_projections() {
    if (m_model.has(Field::latent_attention) || m_comparison.differs(Field::latent_attention)) {
      return true;
    }
    const auto differs_in_width = [&](Field heads) {
      const Value& count = m_comparison.own(heads).value;
      const Value& size = m_comparison.own(Field::head_size).value;
      return count.type() == Value::Type::integer && size.type() == Value::Type::integer &&
             Int(count.integer()) * size.integer() !=
               Int(m_model.value(heads).integer()) * m_model.value(Field::head_size).integer();
    };
    return differs_in_width(Field::heads) || differs_in_width(Field::query_groups);
  }

  Context& m_context;
  Comparison& m_comparison;
  const shape::Shape& m_model;
  bool m_is_certain;
};

/// Each difference belongs to one rule.
enum class Kind : std::uint8_t {
  load_fails,
  weights,
  positions,
  routing,
  computation,
  unsupported,
  unsupported_anywhere
};

bool may_be_of_kind(const Aspect& aspect, Kind kind) {
  switch (kind) {
    case Kind::load_fails:
      return aspect.shapes_weights() || aspect.field == Field::positions;
    case Kind::weights:
      return aspect.shapes_weights();
    case Kind::positions:
      return aspect.effect == Effect::positions;
    case Kind::routing:
      return aspect.effect == Effect::routing;
    case Kind::computation:
      return aspect.effect == Effect::computation;
    case Kind::unsupported:
      return aspect.field != Field::attention_cap;
    case Kind::unsupported_anywhere:
      break;
  }
  return aspect.field == Field::attention_cap;
}

/// The flags of the fixes come first, because a value that is only a default has no other place.
Finding& report_difference(Context& c, Comparison& comparison, Field field, const shape::Ways& fixes) {
  std::vector<Flag> flags;
  for (const std::vector<Edit>& way : fixes) {
    for (const Edit& edit : way) {
      flags.push_back(edit.flag);
    }
  }
  const std::size_t named = flags.size();
  const std::vector<Flag>& reads = comparison.own(field).flags;
  const auto given = std::find_if(reads.rbegin(), reads.rend(), [&](Flag read) { return c.is_given(read); });
  flags.push_back(given != reads.rend() ? *given : reads.empty() ? flag::num_layers : reads.back());
  Finding& finding = c.report(flags.front(), "{}", comparison.sentence(field));
  finding.reads = reads;
  finding.named.assign(flags.begin(), flags.begin() + static_cast<std::ptrdiff_t>(named));
  for (const std::vector<Edit>& way : fixes) {
    finding.fix(way);
  }
  Label place = model_of(c)->shape[field].place;
  place.text = place.text.empty() ? "the model's" : place.text;
  return finding.beside(std::move(place));
}

std::string advice_from(Context& c, const std::vector<Edit>& way) {
  std::vector<std::string> parts;
  for (const Edit& edit : way) {
    const Value::Type type = edit.value.type();
    const std::string value = type == Value::Type::boolean || type == Value::Type::list ? ""
                                                                                        : " " + edit.value.to_string();
    parts.push_back(edit.value.is_none() ? fmt::format("remove {}", c.spelling(edit.flag))
                                         : fmt::format("set {}{}", c.spelling(edit.flag), value));
  }
  return join_prose(parts, "and");
}

template <Kind k_kind>
void compare(Context& c) {
  const shape::ModelConfig* model = model_of(c);
  if (model == nullptr) {
    return;
  }
  if (c.program().model == Program::Model::mamba || c.program().model == Program::Model::other ||
      c.has(flag::heterogeneous_layers_config_path)) {
    throw Undecided{"a GPT model whose layers the flags describe"};
  }
  constexpr bool k_is_unsupported = k_kind == Kind::unsupported || k_kind == Kind::unsupported_anywhere;
  Comparison comparison(c.resolution(), model->shape);
  Loading loading(c, comparison, *model);
  const std::size_t findings_before = c.resolution().findings.size();
  for (const Aspect& aspect : shape::all_aspects()) {
    if (!may_be_of_kind(aspect, k_kind) || !comparison.differs(aspect.field)) {
      continue;
    }
    const std::optional<shape::Ways> fixes = comparison.fixes(aspect.field);
    const bool fails = loading.fails_on(aspect);
    if (fails != (k_kind == Kind::load_fails) || (!fails && fixes.has_value() == k_is_unsupported)) {
      continue;
    }
    Finding& finding = report_difference(c, comparison, aspect.field, fixes.value_or(shape::Ways()));
    if (!fixes) {
      const StackSet able = shape::stacks_that_write(aspect, model->shape);
      finding.note(fmt::format("{} {} has no flags for that", c.stack().title, c.stack().version))
        .help(able == 0
                ? "no known release has them, so it needs a --spec or a fork of your own"
                : fmt::format("they are in {}; here it needs a --spec of your own", names_of(able, &Stack::title)));
    } else if (!fixes->empty()) {
      finding.help(advice_from(c, fixes->front()));
    }
  }
  if (comparison.doubt() && !k_is_unsupported && c.resolution().findings.size() == findings_before) {
    throw Undecided(*comparison.doubt());
  }
}

void check_coverage(Context& c) {
  const shape::ModelConfig* model = model_of(c);
  if (model == nullptr) {
    return;
  }
  if (model->family != nullptr) {
    compare<Kind::unsupported_anywhere>(c);
    return;
  }
  c.report_env("", "{}, so only the sizes and settings that all models spell alike are compared",
               model->type.empty() ? "the config.json has no model_type"
                                   : fmt::format("the model type '{}' is not known", abridged(model->type)))
    .beside({model->type_place, ""});
}

/// Models of this shape have been trained without dropout since Llama.
bool looks_like_llama(Reader& c) {
  return c.is(flag::normalization, "RMSNorm") && c.is(flag::position_embedding_type, "rope") &&
         architecture::has_gated_mlp(c);
}

Flag source_of_weights(const Reader& c) {
  return c.is_given(flag::pretrained_checkpoint) ? flag::pretrained_checkpoint : flag::load;
}

/// Whether the loaded model was trained without dropout. Where its files can be seen, only they count.
bool had_no_dropout(Context& c) {
  const auto says_so = [](const shape::ModelConfig& model) {
    const shape::Shape& shape = model.shape;
    return !shape.has(Field::attention_dropout) && shape.knows(Field::attention_dropout);
  };
  if (const shape::ModelConfig* model = model_of(c); model != nullptr && model->shape.knows(Field::attention_dropout)) {
    return says_so(*model) && (model->family != nullptr || looks_like_llama(c));
  }
  const auto path_in = [&](Flag path) { return c.is_known(path) && c.has(path) ? c.value(path).to_string() : ""; };
  if (!c.checks_paths() || !c.files().is_folder(path_in(source_of_weights(c)))) {
    return looks_like_llama(c);
  }
  // A converted checkpoint has no config.json, but its tokenizer usually lies beside the model's.
  const auto beside = shape::find_model_config(
    c.files(),
    path_in(c.is_given(flag::tokenizer_name_or_path) ? flag::tokenizer_name_or_path : flag::tokenizer_model));
  return beside != nullptr && says_so(*beside) && looks_like_llama(c);
}

void check_dropout(Context& c) {
  std::vector<Edit> edits;
  for (const RealFlag dropout : {flag::attention_dropout, flag::hidden_dropout}) {
    if (!c.is_given(dropout) && c.is_known(dropout) && c[dropout] > 0) {
      edits.emplace_back(dropout, Value(0.0));
    }
  }
  if (edits.empty() || c.on(flag::use_checkpoint_args) || !architecture::builds_gpt(c)) {
    return;
  }
  const shape::ModelConfig* model = model_of(c);
  const bool is_told = model != nullptr && model->shape.knows(Field::attention_dropout);
  // Weights that come from a converter have no optimizer's state.
  const bool is_pretrained = starts_from_weights(c) || ((is_told || c.on(flag::no_load_optim)) && loads_weights(c));
  if (!is_pretrained || !had_no_dropout(c)) {
    return;
  }
  Finding& finding = c.report(edits.front().flag, "{} to 0.1, but {} trained without dropout",
                              edits.size() > 1 ? "--attention-dropout and --hidden-dropout default"
                                               : fmt::format("{} defaults", c.spelling(edits.front().flag)),
                              is_told ? "the loaded model was" : "models like the one that is loaded are");
  finding.reads = {source_of_weights(c)};
  finding.also(edits.back().flag).missing(edits.back().flag).fix(edits);
  if (is_told) {
    finding.beside(model->shape[Field::attention_dropout].place);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "weights-do-not-fit-model",
    .moment = Moment::model,
    .when = "when it loads the weights",
    .why = "The job loads the weights of the model in the config.json, and builds tensors of other sizes. Where the "
           "load is strict, a tensor that only one side has stops it too.",
    .upstream = k_loader,
    .upstream_names = "load_state_dict",
    .bad = "config.hidden_size=2048 --swiglu --disable-bias-linear --normalization RMSNorm --no-persist-layer-norm "
           "--ffn-hidden-size 4096 "
           "--position-embedding-type rope --untie-embeddings-and-output-weights --load llama --finetune",
    .good =
      "config.hidden_size=1024 --swiglu --disable-bias-linear --normalization RMSNorm --no-persist-layer-norm "
      "--ffn-hidden-size 4096 "
      "--position-embedding-type rope --untie-embeddings-and-output-weights --load llama --finetune --vocab-size 31999",
    .check = compare<Kind::load_fails>,
  },
  Rule{
    .name = "model-weights-differ",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The job builds other tensors than the model in the config.json has, and nothing need stop it: it starts "
           "from scratch, or its load passes over tensors that are missing or left over.",
    .upstream = k_loader,
    .upstream_names = "load_state_dict",
    .bad = "config.num_hidden_layers=12 --swiglu --disable-bias-linear --normalization RMSNorm --no-persist-layer-norm "
           "--ffn-hidden-size 4096 "
           "--untie-embeddings-and-output-weights --vocab-size 31999",
    .good = "config.num_hidden_layers=8 --swiglu --disable-bias-linear --normalization RMSNorm --no-persist-layer-norm "
            "--ffn-hidden-size 4096 "
            "--untie-embeddings-and-output-weights --vocab-size 31999",
    .check = compare<Kind::weights>,
  },
  Rule{
    .name = "model-positions-differ",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "No weight records the rope's base or scaling, so the model in the config.json loads and trains worse. A "
           "job whose sequences are longer than the model's may raise them.",
    .upstream = k_model,
    .upstream_names = "rotary_base",
    .bad = "config.rope_theta=500000 --position-embedding-type rope",
    .good = "config.rope_theta=500000 --position-embedding-type rope --rotary-base 500000",
    .check = compare<Kind::positions>,
  },
  Rule{
    .name = "model-routing-differs",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The router of the model in the config.json loads, but then picks or weighs its experts in another way than "
           "it has learned.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.__init__",
    .bad = "config.model_type=mixtral --num-experts 8 --disable-bias-linear --swiglu --moe-router-topk 4",
    .good = "config.model_type=mixtral --num-experts 8 --disable-bias-linear --swiglu --moe-router-topk 2",
    .check = compare<Kind::routing>,
  },
  Rule{
    .name = "model-setting-differs",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The weights of the model in the config.json load, but the job computes something else with them: it has "
           "another epsilon, activation, window or scale.",
    .upstream = k_model,
    .upstream_names = "TransformerBlock",
    .bad = "config.rms_norm_eps=1e-6",
    .good = "config.rms_norm_eps=1e-6 --norm-epsilon 1e-6",
    .check = compare<Kind::computation>,
  },
  Rule{
    .name = "model-trait-not-supported",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The model in the config.json has a trait for which this release has neither a flag nor a --spec. The "
           "finding names the releases that have.",
    .upstream = k_model,
    .upstream_names = "TransformerBlock",
    .bad = "config.hidden_act=relu --swiglu",
    .good = "config.hidden_act=silu --swiglu --disable-bias-linear",
    .check = compare<Kind::unsupported>,
  },
  Rule{
    .name = "model-matched-in-part",
    .severity = Severity::note,
    .moment = Moment::model,
    .why = "The config.json is of a family that trainplan does not know, so only its common keys are compared. Or it "
           "caps the attention's logits as Gemma 2 does, which every stack leaves out.",
    .upstream = k_model,
    .upstream_names = "TransformerBlock",
    .bad = "config.model_type=our_model",
    .good = "config.model_type=llama",
    .check = check_coverage,
  },
  Rule{
    .name = "default-dropout-on-pretrained-model",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "Both dropouts default to 0.1, and Llama, Qwen, DeepSeek and their like were trained with none. The loss "
           "then starts too high. Write the flags out to keep the dropout.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_layer.py:TransformerLayer.__init__",
    .upstream_names = "hidden_dropout",
    .bad =
      "--swiglu --normalization RMSNorm --no-persist-layer-norm --position-embedding-type rope --load llama --finetune",
    .good =
      "--swiglu --normalization RMSNorm --no-persist-layer-norm --position-embedding-type rope --load llama --finetune "
      "--attention-dropout 0 --hidden-dropout 0",
    .check = check_dropout,
  },
};

const Registration k_registration({.id = feature::model_config, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::model_config
