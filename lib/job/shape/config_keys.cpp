#include "job/shape/config_keys.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::shape {
namespace {

using document::Node;

constexpr std::int64_t k_largest_size = std::int64_t{1} << 31;

/// One key's value, from the file or from the family. A null value is none.
struct Key {
  std::string_view name;
  std::optional<std::string_view> text;
  Label place;
  const Node* node = nullptr;

  explicit operator bool() const { return text.has_value(); }

  [[noreturn]] void refuse(std::string_view wanted) const {
    const Location& where = place.where;
    throw Error(fmt::format("{}:{}:{}: {} must be {}", where.file->path, where.line(), where.column(), name, wanted));
  }

  double real() const {
    const std::optional<double> number = parse_python_float(text.value_or(""));
    if (!number || !(*number >= 0 && *number < 1e18)) {
      refuse("a number that is not negative");
    }
    return *number;
  }

  std::int64_t whole(std::int64_t least = 1, std::int64_t most = k_largest_size) const {
    const double number = parse_python_float(text.value_or("")).value_or(NAN);
    if (!(number >= static_cast<double>(least) && number <= static_cast<double>(most)) ||
        std::floor(number) != number) {
      refuse(fmt::format("a whole number from {} to {}", least, most));
    }
    return static_cast<std::int64_t>(number);
  }

  std::int64_t whole_or(std::int64_t if_none, std::int64_t least = 0) const { return text ? whole(least) : if_none; }

  bool is_true() const {
    const std::optional<bool> truth = document::truth_of(text.value_or("false"));
    if (!truth) {
      refuse("true or false");
    }
    return *truth;
  }

  /// Empty for null.
  std::vector<const Node*> items() const {
    if (text && (node == nullptr || !node->is_list())) {
      refuse("a list");
    }
    return text ? node->items : std::vector<const Node*>();
  }
};

class KeyReader {
public:
  KeyReader(const Node& model, const Node& root, const Family* family, Location type_place)
      : m_model(model), m_root(root), m_family(family), m_type_place(type_place) {}

  Shape read() {
    for (const auto read_part :
         {&KeyReader::read_sizes, &KeyReader::read_attention, &KeyReader::read_positions, &KeyReader::read_experts}) {
      try {
        (this->*read_part)();
      } catch (const Error&) {
        // A family that is not known may mean something else by a key.
        if (m_family != nullptr) {
          throw;
        }
      }
    }
    if (m_family != nullptr) {
      read_layer();
      read_kinds_of_attention();
      read_router();
    }
    return std::move(m_shape);
  }

private:
  static std::optional<Key> written_in(const Node& map, std::string_view name) {
    const auto found = std::ranges::find_if(map.entries, [&](const Node::Entry& at) { return at.key->text == name; });
    if (found == map.entries.end()) {
      return std::nullopt;
    }
    const Node& value = *found->value;
    const Location where = value.where.length > 0 ? value.where : found->key->where;
    return Key{name, value.is_null() ? std::nullopt : std::optional<std::string_view>(value.text), {where}, &value};
  }

  Key implied(std::string_view name, std::string_view text, std::string reason) const {
    return {name, text == "null" ? std::nullopt : std::optional(text), {m_type_place, std::move(reason)}};
  }

  Key key(std::string_view name) const {
    const std::optional<Key> written = written_in(m_model, name);
    if (m_family == nullptr) {
      return written.value_or(Key{name});
    }
    const std::optional<std::string_view> usual = m_family->default_value(name);
    if (!usual) {
      return implied(name, m_family->fixed_value(name).value_or("null"),
                     fmt::format("every {} model is built so", m_family->title));
    }
    return written.value_or(
      implied(name, *usual, fmt::format("without {}, {} takes {}", name, m_family->title, *usual)));
  }

  /// The first that the file gives a value, or else the first that has one.
  Key first_of(std::initializer_list<std::string_view> names) const {
    Key best = key(*names.begin());
    const auto rank = [](const Key& found) { return !found ? 0 : found.node == nullptr ? 1 : 2; };
    for (const std::string_view name : names) {
      if (Key found = key(name); rank(found) > rank(best)) {
        best = std::move(found);
      }
    }
    return best;
  }

  void set(Field field, Value value, const Key& source) { m_shape[field] = {std::move(value), source.place, {}}; }

  void set_size(Field field, const Key& source, std::int64_t most = k_largest_size) {
    if (source) {
      set(field, source.whole(1, most), source);
    }
  }

  void set_real(Field field, const Key& source) {
    if (source) {
      set(field, source.real(), source);
    }
  }

  void set_switch(Field field, const Key& source) { set(field, source.is_true(), source); }

  std::int64_t size(Field field) const { return m_shape.knows(field) ? m_shape.value(field).integer() : 0; }

  template <typename Test>
  Value layers_where(const Test& passes) const {
    Value::List layers;
    for (std::int64_t layer = 0; layer < size(Field::layers); ++layer) {
      if (passes(layer)) {
        layers.emplace_back(layer);
      }
    }
    return layers;
  }

  Value layers_of_type(const Key& types, std::string_view type) const {
    const std::vector<const Node*> items = types.items();
    if (std::ssize(items) < size(Field::layers)) {
      types.refuse(fmt::format("a list with an item for each of the {} layers", size(Field::layers)));
    }
    return layers_where([&](std::int64_t layer) { return items[static_cast<std::size_t>(layer)]->text == type; });
  }

  void read_sizes() {
    if (m_family != nullptr) {
      for (const std::string_view name : {"num_hidden_layers", "hidden_size", "num_attention_heads",
                                          "intermediate_size", "vocab_size", "max_position_embeddings"}) {
        key(name).whole();
      }
    }
    set_size(Field::layers, first_of({"num_hidden_layers", "num_layers", "n_layer"}), limits::k_layers);
    set_size(Field::hidden_size, first_of({"hidden_size", "n_embd", "d_model"}));
    set_size(Field::vocabulary, first_of({"vocab_size", "padded_vocab_size"}));
    set_size(Field::longest_sequence, key("max_position_embeddings"));
    set_real(Field::norm_epsilon, first_of({"rms_norm_eps", "layer_norm_epsilon", "layernorm_epsilon"}));
    set_real(Field::attention_dropout, key("attention_dropout"));
    // Some families that are not known list a width for each layer.
    if (const Key width = first_of({"intermediate_size", "ffn_hidden_size"}); is_plain(width)) {
      set_size(Field::mlp_width, width);
    }
    const std::optional<Key> inner = written_in(m_model, "tie_word_embeddings");
    const Key tied = inner.value_or(written_in(m_root, "tie_word_embeddings").value_or(key("tie_word_embeddings")));
    if (tied) {
      set(Field::own_output_layer, !tied.is_true(), tied);
    }
    if (const Key depths = key("num_nextn_predict_layers")) {
      set(Field::prediction_layers, depths.whole(0, limits::k_layers), depths);
    }
  }

  bool is_plain(const Key& found) const {
    return found && (m_family != nullptr || (found.node->is_scalar() && found.text != "0"));
  }

  void read_layer() {
    const Key activation = m_family->default_value("hidden_activation") ? key("hidden_activation") : key("hidden_act");
    // The first files of Gemma 2 say null there.
    const std::string_view name = activation.text.value_or("gelu_pytorch_tanh");
    const Key always = key("");
    set(Field::gated_mlp, true, always);
    set(Field::activation,
        is_one_of(name, "silu swish")                   ? "SiLU"
        : is_one_of(name, "gelu_pytorch_tanh gelu_new") ? "tanh GELU"
        : name == "gelu"                                ? "GELU"
                                                        : abridged(name),
        activation);
    set(Field::layer_norm, false, key("rms_norm_eps").node != nullptr ? key("rms_norm_eps") : always);
    set_switch(Field::norm_offset, key("zero_centered_norm"));
    set_switch(Field::output_norms, key("post_norms"));
    set_switch(Field::scaled_embedding, key("scale_embedding"));
    set_switch(Field::mlp_bias, key("mlp_bias"));
    set_switch(Field::qkv_bias, first_of({"attention_bias", "qkv_bias"}));
    set_switch(Field::projection_bias, key("o_proj_bias") ? key("o_proj_bias") : key("attention_bias"));
    set_switch(Field::qk_norm, key("use_qk_norm"));
    set_switch(Field::attention_gate, key("attn_output_gate"));
    for (const auto& [field, cap] : {std::pair(Field::logit_cap, key("final_logit_softcapping")),
                                     std::pair(Field::attention_cap, key("attn_logit_softcapping"))}) {
      set(field, cap ? cap.real() : 0.0, cap);
    }
  }

  void read_attention() {
    const Key heads = first_of({"num_attention_heads", "n_head"});
    set_size(Field::heads, heads);
    const Key rank = key("kv_lora_rank");
    if (rank || m_family != nullptr) {
      set(Field::latent_attention, static_cast<bool>(rank), rank);
    }
    if (rank) {
      const Key query_rank = key("q_lora_rank");
      set(Field::query_rank, query_rank.whole_or(0), query_rank.place.where ? query_rank : rank);
      set_size(Field::key_value_rank, rank);
      set_size(Field::plain_head_size, key("qk_nope_head_dim"));
      set_size(Field::rotary_head_size, key("qk_rope_head_dim"));
      set_size(Field::value_head_size, key("v_head_dim"));
      if (m_family != nullptr && !m_shape.has(Field::query_rank)) {
        set(Field::query_input_norm, false, query_rank);
      }
      return;
    }
    const Key groups = key("num_key_value_heads");
    set_size(Field::query_groups, groups || m_family == nullptr ? groups : heads);
    if (const Key width = key("head_dim"); width || m_family == nullptr) {
      set_size(Field::head_size, width);
    } else if (const std::int64_t derived = size(Field::hidden_size) / size(Field::heads); derived > 0) {
      set(Field::head_size, derived, heads);
      m_shape[Field::head_size].place.text = fmt::format("these share hidden_size, and so have {} features", derived);
    } else {
      heads.refuse("at most hidden_size");
    }
    if (const Key scale = key("query_pre_attn_scalar"); scale && m_family != nullptr) {
      set_size(Field::query_scale, scale);
    }
  }

  void read_kinds_of_attention() {
    const Key types = key("layer_types");
    const Key interval = key("full_attention_interval");
    const auto all_but_every = [&](const Key& period) {
      return layers_where([step = period.whole()](std::int64_t layer) { return (layer + 1) % step != 0; });
    };
    const Value linear = !interval ? Value(Value::List())
                         : types   ? layers_of_type(types, "linear_attention")
                                   : all_but_every(interval);
    set(Field::linear_layers, linear, interval && types ? types : interval);
    if (interval) {
      set_size(Field::linear_key_heads, key("linear_num_key_heads"));
      set_size(Field::linear_key_size, key("linear_key_head_dim"));
      set_size(Field::linear_value_heads, key("linear_num_value_heads"));
      set_size(Field::linear_value_size, key("linear_value_head_dim"));
      set_size(Field::linear_kernel, key("linear_conv_kernel_dim"));
    }

    const Key window = key("sliding_window");
    if (const Key is_used = key("use_sliding_window"); !window || (is_used && !is_used.is_true())) {
      set(Field::window, 0, is_used ? is_used : window);
      return;
    }
    const Key pattern = key("sliding_window_pattern");
    const Key first = key("max_window_layers");
    const Value layers = types     ? layers_of_type(types, "sliding_attention")
                         : pattern ? all_but_every(pattern)
                                   : layers_where([from = first.whole_or(0)](std::int64_t at) { return at >= from; });
    const Key& source = types ? types : pattern ? pattern : first ? first : window;
    if (layers.is_truthy()) {
      set_size(Field::window, window);
      set(Field::window_layers, layers, source);
    } else {
      set(Field::window, 0, source);
    }
  }

  /// Transformers 5 keeps the base beside the scaling, and may do so for each type of layer.
  const Node& rope_settings() const {
    const Node& settings = m_model.at("rope_parameters").is_map() ? m_model.at("rope_parameters")
                                                                  : m_model.at("rope_scaling");
    return settings.at("full_attention").is_map() ? settings.at("full_attention") : settings;
  }

  void read_positions() {
    const Node& rope = rope_settings();
    const auto setting = [&](std::string_view name) {
      const std::optional<Key> inner = written_in(rope, name);
      return inner && *inner ? *inner : key(name);
    };
    set_real(Field::rope_base, setting("rope_theta"));
    if (!m_shape.has(Field::latent_attention)) {
      set_real(Field::rope_share, setting("partial_rotary_factor"));
    }
    if (m_family != nullptr) {
      set(Field::positions, "rope", key(""));
      set(Field::rope_interleaved, false, key(""));
    }
    const Key type = written_in(rope, "rope_type").value_or(written_in(rope, "type").value_or(Key()));
    // Dynamic scaling sets in only beyond the model's longest sequence.
    if (is_one_of(type.text.value_or("default"), "default dynamic")) {
      const Key absent = m_family == nullptr ? Key() : implied("", "null", "the file has no rope_scaling");
      if (const Key source = type ? type : written_in(m_model, "rope_scaling").value_or(absent); source.place.where) {
        set(Field::rope_scaling, "none", source);
      }
    } else if (is_one_of(*type.text, "linear llama3 yarn")) {
      read_scaling(rope, type);
    }
  }

  void read_scaling(const Node& rope, const Key& type) {
    const auto setting = [&](std::string_view name, std::string_view usual) {
      const std::optional<Key> written = written_in(rope, name);
      return written && *written
               ? *written
               : Key{name, usual, {type.place.where, fmt::format("without {}, it is {}", name, usual)}};
    };
    set(Field::rope_scaling, *type.text, type);
    set_real(Field::scaling_factor, setting("factor", ""));
    if (type.text == "linear") {
      return;
    }
    const std::optional<Key> length = written_in(rope, "original_max_position_embeddings");
    set_size(Field::original_length, length && *length ? *length : key("max_position_embeddings"));
    if (type.text == "llama3") {
      set_real(Field::low_frequency_factor, setting("low_freq_factor", ""));
      set_real(Field::high_frequency_factor, setting("high_freq_factor", ""));
      return;
    }
    set_real(Field::beta_fast, setting("beta_fast", "32"));
    set_real(Field::beta_slow, setting("beta_slow", "1"));
    set_real(Field::mscale, setting("mscale", "1"));
    set_real(Field::mscale_all_dim, setting("mscale_all_dim", "0"));
  }

  void read_experts() {
    const Key count = first_of({"num_experts", "num_local_experts", "n_routed_experts"});
    if (m_family != nullptr || is_plain(count)) {
      set(Field::experts, count.whole_or(0), count);
    }
    if (!m_shape.has(Field::experts)) {
      return;
    }
    if (const Key chosen = key("num_experts_per_tok"); is_plain(chosen)) {
      set_size(Field::top_k, chosen, size(Field::experts));
    }
    if (const Key width = key("moe_intermediate_size"); is_plain(width)) {
      set_size(Field::expert_width, width);
    } else if (m_family != nullptr) {
      set_size(Field::expert_width, key("intermediate_size"));
    }
    if (const Key width = key("shared_expert_intermediate_size")) {
      set(Field::shared_width, width.whole(0), width);
    } else if (const Key shared = key("n_shared_experts");
               (m_family != nullptr || is_plain(shared)) && m_shape.knows(Field::expert_width)) {
      set(Field::shared_width, shared.whole_or(0) * size(Field::expert_width), shared);
    }
  }

  void read_dense_layers() {
    const Key first = key("first_k_dense_replace");
    const Key step = key("decoder_sparse_step");
    const Key listed = key("mlp_only_layers");
    std::vector<std::int64_t> dense;
    for (const Node* item : listed.items()) {
      dense.push_back(Key{listed.name, item->text, {item->where}}.whole(0));
    }
    std::ranges::sort(dense);
    const auto is_dense = [&, from = first.whole_or(0), period = key("moe_layer_freq").whole_or(1, 1),
                           every = step.whole_or(1, 1)](std::int64_t layer) {
      return layer < from || layer % period != 0 || (layer + 1) % every != 0 ||
             std::ranges::binary_search(dense, layer);
    };
    set(Field::dense_layers, layers_where(is_dense), first ? first : dense.empty() ? step : listed);
  }

  void read_router() {
    if (!m_shape.has(Field::experts)) {
      return;
    }
    read_dense_layers();
    if (m_shape.has(Field::shared_width)) {
      set_switch(Field::shared_gate, key("shared_expert_gate"));
    }
    const Key score = key("scoring_func");
    const Key method = key("topk_method");
    const Key normalizes = key("norm_topk_prob");
    set(Field::router_score, abridged(score.text.value_or("softmax")), score);
    set(Field::router_bias, method.text == "noaux_tc", method);
    // No stack normalizes a lone weight, which would leave the router without a gradient.
    set(Field::router_normalizes, normalizes.is_true() && size(Field::top_k) != 1, normalizes);
    // DeepSeek-V2 either normalizes or scales.
    const Key scale = key("routed_scaling_factor");
    const bool is_scaled = scale && (m_shape.has(Field::router_bias) || !m_shape.has(Field::router_normalizes));
    set(Field::router_scale, is_scaled ? scale.real() : 1.0, scale);
    const Key groups = key("n_group");
    const Key chosen = key("topk_group");
    if (method.text != "greedy" && chosen && chosen.whole() < groups.whole_or(1)) {
      set_size(Field::router_groups, groups);
      set_size(Field::chosen_groups, chosen);
    } else {
      set(Field::router_groups, 1, method.text == "greedy" ? method : groups);
    }
  }

  const Node& m_model;
  const Node& m_root;
  const Family* m_family;
  Location m_type_place;
  Shape m_shape;
};

}  // namespace

Shape shape_from_keys(const Node& model, const Node& root, const Family* family, Location type_place) {
  return KeyReader(model, root, family, type_place).read();
}

}  // namespace trainplan::shape
