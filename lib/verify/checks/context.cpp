#include "verify/checks/context.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace trainplan::verify {
namespace {

// With these bounds every dimension fits BLAS's int, and every tensor's size fits 64 bits.
constexpr std::size_t k_most_width = std::size_t{1} << 22;
constexpr std::size_t k_most_tokens = std::size_t{1} << 30;

std::size_t at_most(std::size_t value, std::size_t most, std::string_view what) {
  if (value > most) {
    throw Error(fmt::format("{} is {}, and the limit is {}", what, value, most));
  }
  return value;
}

}  // namespace

std::size_t Context::scaled(std::size_t real, std::size_t target, std::size_t unit) const {
  const std::size_t common = std::gcd(real, unit);
  return is_full_size ? real : std::min(real, (target + common - 1) / common * common);
}

std::size_t Context::batch() const {
  return plan.arg("micro_batch_size").whole(1, k_most_tokens);
}

std::size_t Context::sequence() const {
  const std::size_t whole = plan.arg("seq_length").whole(1, k_most_tokens);
  at_most(whole * batch(), k_most_tokens, "the number of tokens in a microbatch");
  return std::max<std::size_t>(whole / plan.degree("cp"), 1);
}

std::size_t Context::hidden() const {
  return plan.arg("hidden_size").whole(1, k_most_width);
}

std::size_t Context::attention_width() const {
  return at_most(
    plan.arg("num_attention_heads").whole(1, k_most_width) * plan.arg("kv_channels").whole(1, k_most_width),
    k_most_width, "the width of the attention heads");
}

std::size_t Context::qkv_width() const {
  const char* groups = plan.arg("group_query_attention").is_on() ? "num_query_groups" : "num_attention_heads";
  const std::size_t key_width = plan.arg(groups).whole(1, k_most_width) *
                                plan.arg("kv_channels").whole(1, k_most_width);
  return attention_width() + (2 * at_most(key_width, k_most_width, "the width of the query groups"));
}

std::size_t Context::ffn() const {
  return plan.arg("ffn_hidden_size").whole(1, k_most_width);
}

std::size_t Context::fc1_width() const {
  const bool has_gate = plan.arg("swiglu").is_on() || plan.arg("geglu").is_on() || plan.arg("gelu_tanh").is_on();
  const PlanValue form = plan.arg("fc_type");
  return ffn() * (has_gate && !(form.is_known() && form.text() == "up_down") ? 2 : 1);
}

std::size_t Context::residual_elements() const {
  const bool is_sharded = plan.arg("sequence_parallel").is_on() || plan.arg("tp_2d").is_on();
  return is_sharded ? sharded_elements(hidden()) : sequence() * batch() * hidden();
}

std::size_t Context::sharded_elements(std::size_t width) const {
  return std::max<std::size_t>(sequence() * batch() * width / plan.degree("tp"), 1);
}

std::string size_against_plan(std::size_t size, std::size_t real) {
  return size == real ? std::to_string(size) : fmt::format("{} of {}", size, real);
}

}  // namespace trainplan::verify
